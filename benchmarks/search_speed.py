"""A whole search by training, beside the same trainings in PyTorch. Uses a GPU if there is one.

    python benchmarks/search_speed.py --space darts --candidates 65 --images 640 --epochs 1

Both sides start cold, with a process for each core or GPU, and take turns of two seconds. They
train the same random cells on synthetic images, save a checkpoint each epoch and validate each
cell. PyTorch is spared the augmentation. `--memory` instead compares the peak memory of the search,
in one process, with that of its largest candidate alone.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from turns import in_turns


def synthetic(args, seed=0):
    generator = np.random.default_rng(seed)
    shape = (args.images, args.side, args.side, 3)
    return generator.integers(256, size=shape, dtype=np.uint8), np.arange(args.images) % 10


def cells(args) -> list[str]:
    return Path(args.scratch, "cells").read_text().splitlines()


def ours(args) -> float:
    """Returns the peak memory in GB."""
    import mfnas_jax as mf

    data, given = {}, cells(args)
    for seed, split in enumerate(("train", "valid", "test")):
        data[f"{split}_x"], data[f"{split}_y"] = synthetic(args, seed)
    settings = {"candidates": len(given), "epochs": args.epochs, "batch_size": args.batch}
    settings |= {"start": given, "workers": 1 if args.memory else None, "verbose": False}
    trials = mf.run_search(args.space, data=data, strategy="random", **settings).trials
    assert [str(trial.genotype) for trial in trials if trial.status == "ok"] == given
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def pytorch(args) -> float:
    """Returns the seconds that importing this project took, which do not count."""
    start = time.perf_counter()
    from mfnas_jax._support.hardware import usable_cores
    from mfnas_jax.execution.placement import share_resources, visible_gpus

    importing = time.perf_counter() - start
    processes = [
        subprocess.Popen(
            [sys.executable, *sys.argv, "--job", pytorch_worker.__name__],
            env=os.environ | dict(place.environment),
            preexec_fn=lambda place=place: os.sched_setaffinity(0, place.cores),
            stdout=subprocess.PIPE,
        )
        for place in share_resources(len(visible_gpus() or usable_cores()))
    ]
    return importing + min(float(process.communicate()[0]) for process in processes)


def pytorch_worker(args) -> float:
    import torch

    start = time.perf_counter()
    from mfnas_jax.models.blueprints import Skeleton
    from mfnas_jax.spaces import parse_genotype
    from mfnas_jax.spaces.records import SPACES
    from mfnas_jax.training.allocator import keep_freed_memory
    from mfnas_jax.training.recipes import RECIPES

    importing = time.perf_counter() - start
    import pytorch_reference as reference

    keep_freed_memory(huge_pages=False)  # they make PyTorch no faster
    torch.manual_seed(0)
    data = synthetic(args)
    recipe = replace(RECIPES["nb201" if args.space == "nb201" else "search"], batch_size=args.batch)
    size = SPACES[args.space]().defaults.search_size
    skeleton = Skeleton(*size, image_shape=data[0].shape[1:])
    mode = "compiled" if args.compile else "eager"
    for number, line in enumerate(cells(args)):
        saved = Path(args.scratch, f"saved{number}")
        try:
            saved.touch(exist_ok=False)
        except FileExistsError:  # another process has taken this cell
            continue
        reference.trial(
            parse_genotype(line), skeleton, recipe, data, data, args.epochs, saved, mode
        )
    return importing


def run(args, genotypes, *jobs) -> list[tuple[float, float]]:
    """Each job's seconds, and what it returned."""
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "cells").write_text("\n".join(map(str, genotypes)))
        commands = ([*sys.argv, "--scratch", scratch, "--job", job.__name__] for job in jobs)
        done = in_turns(*commands, cache=Path(scratch))
    return [(seconds, float(printed.split()[-1])) for seconds, printed in done]


def largest(args, genotypes):
    from mfnas_jax.models.blueprints import Skeleton, blueprint
    from mfnas_jax.models.layout import network_layout
    from mfnas_jax.spaces.records import SPACES
    from mfnas_jax.training.engines.dataflow import build_program, step_bytes

    def need(genotype) -> int:
        network = blueprint(genotype, Skeleton(*SPACES[args.space]().defaults.search_size))
        return step_bytes(build_program(network, network_layout(network)), args.batch)

    return max(genotypes, key=need)


def main(args) -> None:
    from common import machine, random_genotypes

    genotypes = random_genotypes(args.space, args.candidates, args.seed)
    print(machine())
    print(f"{args.space}: {len(genotypes)} candidates, {args.epochs} x {args.images} images")
    if args.memory:
        chosen = genotypes, [largest(args, genotypes)]
        whole, alone = (run(args, some, ours)[0][1] for some in chosen)
        print(f"  {whole:.2f} GB, the largest alone {alone:.2f} GB: {whole / alone:.2f} times")
    else:
        (mine, _), (theirs, importing) = run(args, genotypes, ours, pytorch)
        theirs -= importing
        print(f"  {mine:.0f} s, PyTorch {theirs:.0f} s: {theirs / mine:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--space", default="nb201")
    sizes = {"seed": 0, "candidates": 65, "images": 640, "epochs": 1, "batch": 64, "side": 32}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--compile", action="store_true", help="run PyTorch under torch.compile")
    parser.add_argument("--memory", action="store_true", help="compare memory, not time")
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.job:
        print(globals()[args.job](args))
    else:
        main(args)
