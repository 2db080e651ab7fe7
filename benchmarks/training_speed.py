"""Training speed beside PyTorch, on cells drawn at random. It uses a GPU if there is one.

    python benchmarks/training_speed.py --seed 7
    python benchmarks/training_speed.py --seed 7 --batch 256 --side 96 --size final --cells 2

The images are synthetic. Each library runs in a process of its own, which keeps its freed
memory, and the two take turns on each cell so that a noisy machine affects both alike.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np

SIZES = {
    "search": {"nb201": (17, 16), "darts": (8, 16)},
    "final": {"nb201": (17, 16), "darts": (20, 36)},
}
RECIPE_NAMES = {
    "search": {"nb201": "nb201", "darts": "search"},
    "final": {"nb201": "nb201", "darts": "cifar"},
}
TURNS = 7


def our_step(genotype, skeleton, recipe, images, labels):
    import jax

    from mfnas_jax.models.blueprints import blueprint
    from mfnas_jax.training.augment import DRAWS, Normalisation
    from mfnas_jax.training.engines.choice import build_engine
    from mfnas_jax.training.step import Batch, Task

    task = Task(blueprint(genotype, skeleton), recipe, Normalisation((120,) * 3, (60,) * 3))
    engine, generator = build_engine(task), np.random.default_rng(0)
    state = engine.place(task.initial_state(0))
    scales = np.ones((len(images), task.layout.drop_paths), "f") if recipe.drop_path else None
    batch = Batch(images, labels, generator.random((len(images), DRAWS), "f"), scales)

    def run(steps):
        nonlocal state
        for _ in range(steps):
            state, _ = engine.step(state, batch, 1e-3)
        jax.block_until_ready(state)

    return run


def pytorch_step(genotype, skeleton, recipe, images, labels, mode):
    """PyTorch is given its input ready, while our step also augments."""
    import pytorch_reference as reference
    import torch

    network = reference.best_mode(
        reference.reference_network(genotype, skeleton), mode == "compiled"
    )
    network.drop_path_prob = recipe.drop_path
    optimizer = reference.reference_optimizer(network, replace(recipe, learning_rate=1e-3))
    x = (torch.tensor(images, device=reference.DEVICE).permute(0, 3, 1, 2) - 120.0) / 60
    y = torch.tensor(labels, device=reference.DEVICE).long()
    step = partial(reference.reference_step, network, optimizer, recipe)
    replay = reference.as_graph(step, x, y) if mode == "graphs" else step

    def run(steps):
        for _ in range(steps):
            loss = replay(x, y)
        loss.item()

    return run


def worker(args):
    """Answer requests on standard input: a genotype to start, or an empty line to time a turn."""
    from mfnas_jax.models.blueprints import Skeleton
    from mfnas_jax.spaces import parse_genotype
    from mfnas_jax.training.allocator import keep_freed_memory
    from mfnas_jax.training.recipes import RECIPES

    keep_freed_memory(huge_pages=args.worker == "ours")  # they make PyTorch no faster
    __import__(
        "mfnas_jax.training.engines.choice" if args.worker == "ours" else "pytorch_reference"
    )
    generator = np.random.default_rng(0)
    images = generator.integers(256, size=(args.batch, args.side, args.side, 3), dtype=np.uint8)
    labels = generator.integers(10, size=args.batch, dtype=np.int32)
    for line in sys.stdin:
        start = time.perf_counter()
        if line.strip():
            genotype, run = parse_genotype(line), None
            recipe = RECIPES[RECIPE_NAMES[args.size][genotype.space]]
            recipe = replace(recipe, batch_size=args.batch)
            skeleton = Skeleton(
                *SIZES[args.size][genotype.space], 10, images.shape[1:], recipe.auxiliary > 0
            )
            parts = genotype, skeleton, recipe, images, labels
            run = our_step(*parts) if args.worker == "ours" else pytorch_step(*parts, args.worker)
            run(1)
            seconds = time.perf_counter() - start
            run(1)
            steps = max(1, int(args.seconds / TURNS / (time.perf_counter() - start - seconds)))
        else:
            run(steps)
            seconds = (time.perf_counter() - start) / steps
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(json.dumps([seconds, peak]), flush=True)


def compare(args, space):
    from common import random_genotypes

    names = ["ours", "pytorch", *["compiled"] * args.compile]
    workers = {
        name: subprocess.Popen(
            [sys.executable, *sys.argv, "--worker", name],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        for name in names
    }

    def ask(name, line):
        print(line, file=workers[name].stdin, flush=True)
        answer = workers[name].stdout.readline()
        if not answer:
            sys.exit(f"{name} stopped; it may have run out of memory")
        return json.loads(answer)

    speeds, starts, peaks = ({name: [] for name in names} for _ in range(3))
    for genotype in random_genotypes(space, args.cells, args.seed):
        for name in names:
            starts[name].append(ask(name, genotype)[0])
        turns = np.array([[ask(name, "") for name in names] for _ in range(TURNS)])
        for column, name in enumerate(names):
            speeds[name].append(args.batch / np.median(turns[:, column, 0]))
            peaks[name] = turns[-1, column, 1]
        print(
            "  " + "  ".join(f"{name} {speeds[name][-1]:.0f}/s" for name in names), file=sys.stderr
        )
    for process in workers.values():
        process.communicate()

    ratios = np.array(speeds["ours"]) / np.max([speeds[name] for name in names[1:]], axis=0)
    print(
        f"{space}, {args.size} size, batch {args.batch}, {args.side} px: "
        f"{np.exp(np.log(ratios).mean()):.2f}x PyTorch's best "
        f"({ratios.min():.2f} to {ratios.max():.2f} over {args.cells} cells)"
    )
    for name in names:
        print(
            f"  {name:<9}{np.exp(np.log(speeds[name]).mean()):7.1f} images/s; first step after "
            f"{starts[name][0]:.1f} s, later cells {np.median(starts[name][1:] or np.nan):.1f} s; "
            f"host memory {peaks[name]:.1f} GB"
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--space", nargs="+", default=["nb201", "darts"])
    parser.add_argument("--cells", type=int, default=8, help="how many cells to draw")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--side", type=int, default=32)
    parser.add_argument("--size", choices=SIZES, default="search")
    parser.add_argument(
        "--seconds", type=float, default=3.0, help="timing for each cell and library"
    )
    parser.add_argument("--compile", action="store_true", help="also try torch.compile")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the processes share one GPU
    if args.worker:
        worker(args)
    else:
        from common import machine

        print(machine())
        for space in args.space:
            compare(args, space)
