"""The whole `train` command beside the same training in PyTorch, start-up and compilation included.

    python benchmarks/whole_training.py IMAGES.npz --seed 11

IMAGES.npz has `train_x`, `train_y`, `test_x` and `test_y`. The cells are drawn at random. `device`
is the two networks that `auto` starts from, which PyTorch trains as they are exported. PyTorch is
spared the augmentation, and takes SGD's steps where this project takes Muon's dearer ones.
Each of our commands starts with an empty cache, and is then begun again to time its first step.
The two commands take turns of two seconds.
"""

import argparse
import json
import os
import runpy
import tempfile
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from turns import in_turns

BATCH = 64
SIZES = {"nb201": (17, 16, "nb201"), "darts": (8, 16, "search")}
AUTO_LIMITS = 12_500, 90_000


def in_pytorch(job: dict) -> float:
    """Train and test. Returns the seconds that importing this project took, which do not count."""
    import torch

    start = time.perf_counter()
    import mfnas_jax as mf
    from mfnas_jax.models.blueprints import Skeleton
    from mfnas_jax.training.allocator import keep_freed_memory
    from mfnas_jax.training.recipes import RECIPES

    importing = time.perf_counter() - start
    import pytorch_reference as reference

    keep_freed_memory(huge_pages=False)  # they make PyTorch no faster
    data, skeleton = np.load(job["data"]), None
    parts = [(data[f"{split}_x"], data[f"{split}_y"]) for split in ("train", "test")]
    if job["space"] == "device":
        source = runpy.run_path(f"{job['out']}/model.py")["Network"]()
        source.register_forward_hook(lambda module, given, logits: (None, logits))
        recipe = RECIPES["quick"]
    else:
        *size, name = SIZES[job["space"]]
        skeleton = Skeleton(*size, int(parts[0][1].max()) + 1, parts[0][0].shape[1:])
        source, recipe = mf.parse_genotype(job["genotype"]), RECIPES[name]
    recipe, saved = replace(recipe, batch_size=BATCH), Path(job["out"], "saved.pt")
    torch.manual_seed(0)
    reference.trial(source, skeleton, recipe, *parts, job["epochs"], saved)
    return importing


def first_step(words: list[str]) -> None:
    """Run `train`, and end the process as soon as it has taken a step."""
    from mfnas_jax import train
    from mfnas_jax.training.progress import Progress

    Progress.follow = lambda *_: lambda epochs, loss: os._exit(0) if epochs else None
    train.main(words)


@cache
def auto_problem(data: str):
    """The images as `auto` sees them, and its default networks for them."""
    from mfnas_jax.auto.config import AutoConfig
    from mfnas_jax.auto.defaults import default_design
    from mfnas_jax.auto.problem import genotype_of, open_problem
    from mfnas_jax.auto.sizing import Limits

    configs = [AutoConfig(data=data, max_params=limit) for limit in AUTO_LIMITS]
    problem = open_problem(configs[0], None)
    designs = (default_design(problem, Limits(problem, config), np.inf) for config in configs)
    return problem, list(map(genotype_of, designs))


def compare(args: argparse.Namespace, space: str, genotype: str, scratch: Path) -> float:
    epochs, out = args.epochs * (10 if space == "device" else 1), scratch / "model"
    flags = ["--genotype", genotype, "--data", args.data, "--epochs", epochs, "--batch-size", BATCH]
    if space == "device":
        from mfnas_jax.auto.problem import design_of
        from mfnas_jax.exporting import export_model

        flags += ["--space", space]
        export_model(auto_problem(args.data)[0].model(design_of(genotype)), scratch, ["pytorch"])
    else:
        names = "--cells", "--channels", "--recipe"
        flags += [word for pair in zip(names, SIZES[space], strict=True) for word in pair]
    job = {"space": space, "genotype": genotype, "data": args.data, "epochs": epochs}
    (ours, _), (theirs, printed) = in_turns(
        ["-m", "mfnas_jax.train", *flags, "--out", out],
        [__file__, args.data, "--pytorch", json.dumps(job | {"out": str(scratch)})],
        cache=scratch,
    )
    theirs -= float(printed.split()[-1])
    words = json.dumps([*map(str, flags), "--out", str(scratch / "again")])
    ((again, _),) = in_turns([__file__, args.data, "--first-step", words], cache=scratch)
    print(
        f"  {ours:.0f} s, PyTorch {theirs:.0f} s: {theirs / ours:.2f}x; "
        f"a second run's first step after {again:.1f} s",
        flush=True,
    )
    return theirs / ours


def main(args: argparse.Namespace) -> None:
    from common import machine, random_genotypes

    print(machine())
    for space in args.space:
        ratios, device = [], space == "device"
        cells = (
            auto_problem(args.data)[1] if device else random_genotypes(space, args.cells, args.seed)
        )
        for genotype in cells:
            with tempfile.TemporaryDirectory() as scratch:
                ratios.append(compare(args, space, str(genotype), Path(scratch)))
        print(f"{space}: {np.exp(np.log(ratios).mean()):.2f}x PyTorch", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("data")
    parser.add_argument("--space", nargs="+", default=[*SIZES, "device"])
    parser.add_argument("--cells", type=int, default=3, help="how many cells to draw")
    parser.add_argument("--epochs", type=int, default=3, help="device takes ten times as many")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pytorch", type=json.loads, help=argparse.SUPPRESS)
    parser.add_argument("--first-step", type=json.loads, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.pytorch:
        print(in_pytorch(given.pytorch))
    elif given.first_step:
        first_step(given.first_step)
    else:
        main(given)
