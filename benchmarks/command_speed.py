"""Whole commands on a small and a large input: `python benchmarks/command_speed.py TABLE`.

TABLE is `cifar10_latency.csv.gz`, as for `cost_quality.py`. The images are synthetic. Each command
runs twice: first with an empty cache of compiled programs, and then with what that run left there.
"""

import json
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import machine
from turns import in_turns

MODELS = {"small": "resnet --cells 5", "large": "darts_v2 --cells 14 --channels 24"}
IMAGES = {"small": 200, "large": 10_000}
BAYES = "search --table {table} --strategy mfnas-bayes"
COMMANDS = {
    "evaluate": "evaluate {here}/{size} --data {here}/{size}.npz",
    "export, onnx-int8": "export {here}/{size} --format onnx-int8 --data {here}/small.npz",
    "export, pytorch": "export {here}/{size} --format pytorch",
    "search by cost": BAYES + " --budget-epochs {epochs} --limit edgegpu_latency=5",
    "search for a front": BAYES + " --budget {trials} --front edgegpu_latency",
    "search, asha": "search --table {table} --strategy asha --budget-epochs {epochs}",
    "search, bananas": "search --table {table} --strategy bananas --budget {trials}",
    "compare by cost": "compare --table {table} --strategies mfnas-bayes largest-first "
    "--budget-epochs 600 --seeds {seeds}",
}
SIZES = {
    "small": {"epochs": 600, "trials": 50, "seeds": 5},
    "large": {"epochs": 12_000, "trials": 500, "seeds": 50},
}


def seconds(command: str, cache: Path) -> float:
    out = [] if command.startswith("evaluate") else ["--out", tempfile.mkdtemp(dir=cache)]
    return in_turns(["-m", "mfnas_jax", *shlex.split(command), *out], cache=cache)[0][0]


def prepare(here: Path) -> None:
    generator = np.random.default_rng(0)
    for name, count in {"few": 40, **IMAGES}.items():
        images = generator.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
        np.savez(here / f"{name}.npz", x=images, y=np.arange(count) % 10)
    for size, model in MODELS.items():
        words = ["--data", here / "few.npz", "--epochs", 1, "--out", here / size]
        in_turns(["-m", "mfnas_jax.train", "--genotype", *model.split(), *words], cache=here)
        print(f"{size}: {json.loads((here / size / 'result.json').read_text())['params']:,} params")


if __name__ == "__main__":
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        prepare(Path(scratch))
        for name, template in COMMANDS.items():
            for size, amounts in SIZES.items():
                table = shlex.quote(sys.argv[1])
                command = template.format(here=scratch, size=size, table=table, **amounts)
                cache = Path(tempfile.mkdtemp(dir=scratch))
                first, second = seconds(command, cache), seconds(command, cache)
                print(f"{name}, {size}: {first:.1f} s, then {second:.1f} s", flush=True)
