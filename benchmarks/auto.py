"""`mfnas auto` beside a plain CNN at equal wall-clock time, start-up and compilation included.

    python benchmarks/auto.py peer CIFAR.npz PEER.py [CASE ...]
    python benchmarks/auto.py search CIFAR.npz
    python benchmarks/auto.py teacher CIFAR.npz [SET ...]
    python benchmarks/auto.py clock CIFAR.npz PHOTOS/

CIFAR.npz holds 6,000 CIFAR-10 images and a test split. `PEER.py FILE.npz SECONDS MAX_PARAMS [flip]`
prints its test accuracy and its parameters. Fashion-MNIST is Debian's `dataset-fashion-mnist`.
Every run starts with an empty cache of compiled programs.
"""

import argparse
import gzip
import json
import os
import resource
import string
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image, ImageDraw, ImageFont

FASHION = Path("/usr/share/datasets/fashion-mnist")
GLYPHS, FIFTY = "bdpq25sz3E", string.ascii_uppercase + "23456789abdefghnqrt&%?#@"
CASES = {  # the images, the peer's parameters, and whether the peer mirrors
    "cifar-180k": ("cifar", 180_000, True),
    "cifar-25k": ("cifar", 25_000, True),
    "fashion-25k": ("fashion", 25_000, True),
    "glyphs-25k": ("glyphs", 25_000, False),
}


def fashion(count: int) -> dict[str, np.ndarray]:
    def read(name: str, header: int) -> np.ndarray:
        return np.frombuffer(gzip.decompress((FASHION / name).read_bytes())[header:], np.uint8)

    arrays = {}
    for split, prefix, most in (("train", "train", count), ("test", "t10k", None)):
        arrays[f"{split}_x"] = read(f"{prefix}-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[:most]
        arrays[f"{split}_y"] = read(f"{prefix}-labels-idx1-ubyte.gz", 8)[:most]
    return arrays


def glyphs(characters: str = GLYPHS) -> dict[str, np.ndarray]:
    """Synthetic characters among lines and noise. The mirror image of one is much like another."""
    generator, arrays = np.random.default_rng(0), {}
    fonts = [ImageFont.load_default(size) for size in range(32, 52, 2)]

    def drawn(label: int) -> np.ndarray:
        pen = ImageDraw.Draw(image := Image.new("L", (64, 64)))
        for _ in range(5):
            pen.line(generator.uniform(0, 64, 4).tolist(), int(generator.integers(60, 160)), 3)
        place, font = generator.uniform(24, 40, 2).tolist(), fonts[generator.integers(len(fonts))]
        pen.text(place, characters[label], int(generator.integers(90, 180)), font, "mm")
        turned = image.rotate(generator.uniform(-25, 25), Image.Resampling.BILINEAR).reduce(2)
        return generator.normal(np.asarray(turned) + 40.0, 20).clip(0, 255).astype(np.uint8)

    for split, count in (("train", 6000), ("test", 4000)):
        arrays[f"{split}_y"] = np.arange(count) % len(characters)
        arrays[f"{split}_x"] = np.array([drawn(label) for label in arrays[f"{split}_y"]])
    return arrays


def saved(arrays: dict[str, np.ndarray], scratch: Path) -> Path:
    np.savez(path := scratch / "images.npz", **arrays)
    return path


def timed(scratch: Path, *words: object) -> tuple[str, str]:
    """What a command printed; and its time, with the cores that it and other programs used."""

    def busy() -> np.ndarray:
        machine, own = psutil.cpu_times(), resource.getrusage(resource.RUSAGE_CHILDREN)
        working = machine.user + machine.system + getattr(machine, "steal", 0)
        return np.array([time.monotonic(), own.ru_utime + own.ru_stime, working])

    env, before = os.environ | {"MFNAS_CACHE": tempfile.mkdtemp(dir=scratch)}, busy()
    argv = [sys.executable, *map(str, words)]
    output = subprocess.run(argv, env=env, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, own, everything = busy() - before
    others = max(everything - own, 0) / seconds
    return output, f"{seconds:.0f} s, {own / seconds:.2f} cores; other programs {others:.2f}"


def auto(scratch: Path, data: Path, minutes: float, *flags: object) -> str:
    out = Path(tempfile.mkdtemp(dir=scratch))
    words = "-m", "mfnas_jax", "auto", "--data", data, "--minutes", minutes, "--out", out, *flags
    summary, cost = timed(scratch, *words)
    print(summary, file=sys.stderr)
    result = json.loads((out / "result.json").read_text())
    return (
        f"{result['test_accuracy']:.2%}, {result['params']:,} parameters, {result['epochs']:.0f} "
        f"epochs, {len(result['trials'])} trials, mirrored {result['mirrored']}; {cost}"
    )


def beside_peer(given: argparse.Namespace, scratch: Path) -> None:
    for case in given.cases or CASES:
        name, limit, flips = CASES[case]
        made = {"fashion": lambda: fashion(6000), "glyphs": glyphs}.get(name)
        data, minutes = saved(made(), scratch) if made else given.cifar, given.minutes or 5
        output, cost = timed(scratch, given.other, data, 60 * minutes, limit, *["flip"] * flips)
        accuracy, params = map(float, output.split())
        print(f"{case} peer: {accuracy:.2%}, {params:,.0f} parameters; {cost}", flush=True)
        ours = auto(scratch, data, minutes, "--max-params", int(params * given.share))
        print(f"{case} auto: {ours}", flush=True)


def with_and_without_search(given: argparse.Namespace, scratch: Path) -> None:
    for flag in ("--search", "--no-search"):
        flags = "--max-params", 12_500, "--no-distil", flag
        found = auto(scratch, given.cifar, given.minutes or 20, *flags)
        print(f"{flag}: {found}", flush=True)


def with_and_without_teacher(given: argparse.Namespace, scratch: Path) -> None:
    def cifar(count: int) -> dict[str, np.ndarray]:
        arrays = dict(np.load(given.cifar))
        taken = np.sort(np.random.default_rng(0).permutation(len(arrays["train_y"]))[:count])
        return arrays | {name: arrays[name][taken] for name in ("train_x", "train_y")}

    sets = {
        "cifar": lambda: cifar(6000),
        "cifar-600": lambda: cifar(600),
        "fashion": lambda: fashion(6000),
        "glyphs-50": lambda: glyphs(FIFTY),
    }
    for name in [str(given.other), *given.cases] if given.other else sets:
        data = saved(sets[name](), scratch)
        for flag in ("--distil", "--no-distil"):
            found = auto(scratch, data, given.minutes or 10, "--max-params", 12_500, flag)
            print(f"{name} {flag}: {found}", flush=True)


def on_time(given: argparse.Namespace, scratch: Path) -> None:
    sets = {"photos": given.other, "6,000": given.cifar, "60,000": saved(fashion(60_000), scratch)}
    for name, data in sets.items():
        print(f"{name}: {auto(scratch, data, given.minutes or 1)}", flush=True)


if __name__ == "__main__":
    parts = {"peer": beside_peer, "search": with_and_without_search, "clock": on_time}
    parts["teacher"] = with_and_without_teacher
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("cifar", type=Path)
    parser.add_argument("other", type=Path, nargs="?")
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--minutes", type=float)
    parser.add_argument("--share", type=float, default=0.5, help="of the peer's parameters")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[arguments.part](arguments, Path(folder))
