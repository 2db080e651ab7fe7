"""A whole search by training, beside the same trainings in PyTorch. Uses a GPU if there is one.

    python benchmarks/search_speed.py --space darts --candidates 65 --images 192 --epochs 1

Both sides start cold in a process of their own, train the same random cells on synthetic images,
save a checkpoint each epoch and validate each cell. PyTorch is spared the augmentation.
Each side runs once as one process, and once as a process for each core or GPU.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np


def synthetic(args, seed=0):
    generator = np.random.default_rng(seed)
    shape = (args.images, args.side, args.side, 3)
    return generator.integers(256, size=shape, dtype=np.uint8), np.arange(args.images) % 10


def peak_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def ours_with_workers(args, workers=None):
    import mfnas_jax as mf

    data = {}
    for seed, split in enumerate(("train", "valid", "test")):
        data[f"{split}_x"], data[f"{split}_y"] = synthetic(args, seed)
    settings = {"candidates": args.candidates, "epochs": args.epochs, "batch_size": args.batch}
    settings |= {"seed": args.seed, "workers": workers, "verbose": False}
    result = mf.run_search(args.space, data=data, strategy="random", **settings)
    assert all(trial.status == "ok" for trial in result.trials)
    Path(args.scratch, "cells").write_text("\n".join(str(t.genotype) for t in result.trials))
    return {"trials at a time": sum(t.seconds for t in result.trials) / result.elapsed}


def ours(args) -> dict:
    from mfnas_jax.evaluators import training

    marks = []  # for each candidate: its first step's start, its last step's end, the peak memory

    def timed(*arguments, train=training.train):
        *rest, on_step = arguments
        times = []
        result = train(*rest, lambda *news: (times.append(time.perf_counter()), on_step(*news)))
        marks.append((times[0], times[-2], peak_gb()))
        return result

    training.train = timed
    ours_with_workers(args, workers=1)
    first, last, peaks = np.array(marks).T
    waits = first[1:] - last[:-1]
    return {
        "wait between candidates, validation included (median s)": np.median(waits),
        "longest wait (s)": waits.max(),
        "peak memory after 5 candidates (GB)": peaks[:5].max(),
        "peak memory (GB)": peaks.max(),
    }


def pytorch_with_workers(args) -> dict:
    from mfnas_jax._support.hardware import usable_cores
    from mfnas_jax.execution.placement import share_resources, visible_gpus

    processes = [
        subprocess.Popen(
            [sys.executable, *sys.argv, "--worker", "pytorch"],
            env=os.environ | dict(place.environment),
            preexec_fn=lambda place=place: os.sched_setaffinity(0, place.cores),
            stdout=subprocess.DEVNULL,
        )
        for place in share_resources(len(visible_gpus() or usable_cores()))
    ]
    assert not any([process.wait() for process in processes])  # noqa: C419
    return {}


def pytorch(args) -> dict:
    import pytorch_reference as reference

    from mfnas_jax.models.blueprints import Skeleton
    from mfnas_jax.spaces import parse_genotype
    from mfnas_jax.spaces.records import SPACES
    from mfnas_jax.training.allocator import keep_freed_memory
    from mfnas_jax.training.recipes import RECIPES

    keep_freed_memory(huge_pages=False)  # they make PyTorch no faster
    data = synthetic(args)
    recipe = replace(RECIPES["nb201" if args.space == "nb201" else "search"], batch_size=args.batch)
    size = SPACES[args.space]().defaults.search_size
    skeleton = Skeleton(*size, image_shape=data[0].shape[1:])
    mode = "compiled" if args.compile else "eager"
    for number, line in enumerate(Path(args.scratch, "cells").read_text().splitlines()):
        saved = Path(args.scratch, f"saved{os.getppid()}-{number}")
        try:
            saved.touch(exist_ok=False)
        except FileExistsError:  # another process has taken this cell
            continue
        reference.trial(
            parse_genotype(line), skeleton, recipe, data, data, args.epochs, saved, mode
        )
    return {"peak memory (GB)": peak_gb()}


SIDES = {side.__name__: side for side in (ours, ours_with_workers, pytorch, pytorch_with_workers)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--space", default="nb201")
    for name, default in {
        "seed": 0,
        "candidates": 65,
        "images": 192,
        "epochs": 1,
        "batch": 64,
        "side": 32,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--compile", action="store_true", help="run PyTorch under torch.compile")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=SIDES, help="ours first")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    parser.add_argument("--scratch", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.worker:
        print(json.dumps(SIDES[args.worker](args)))
        sys.exit()
    print(
        f"{args.space}: {args.candidates} candidates, {args.epochs} epochs of {args.images} images"
    )
    seconds = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in args.sides:
            start = time.perf_counter()
            command = [sys.executable, *sys.argv, "--worker", name, "--scratch", scratch]
            empty = os.environ | {"MFNAS_CACHE": tempfile.mkdtemp(dir=scratch)}
            figures = json.loads(subprocess.check_output(command, env=empty))
            seconds[name] = time.perf_counter() - start
            print(
                f"  {name}: {seconds[name]:.0f} s",
                *(f"{k}: {v:.2f}" for k, v in figures.items()),
                sep="; ",
            )
    best = min((s for name, s in seconds.items() if "ours" in name))
    for name in (name for name in seconds if "pytorch" in name):
        print(f"  the faster of ours: {seconds[name] / best:.2f}x {name}")
