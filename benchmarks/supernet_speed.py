"""A supernet's step beside `xautodl`'s in PyTorch. It uses a GPU if there is one.

    python benchmarks/supernet_speed.py --seed 11

"path" trains one random cell a step. "darts" is a first-order step: alpha on a validation batch,
then the weights. The images are synthetic, and the two libraries take turns.
"""

import argparse
import os
import time
from dataclasses import replace

import numpy as np

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the libraries share one GPU


def ours(space, skeleton, recipe, images, labels, mixed):
    import jax

    from mfnas_jax.training.augment import DRAWS, Normalisation
    from mfnas_jax.training.engines.choice import build_supernet
    from mfnas_jax.training.step import Batch, Task
    from mfnas_jax.training.supernet.network import Supernet
    from mfnas_jax.training.supernet.steps import Darts, OnePath

    supernet = Supernet(space, skeleton, mixed)
    task = Task(supernet.blueprint, recipe, Normalisation((120,) * 3, (60,) * 3))
    parts, state = (recipe, supernet, build_supernet(task, supernet)), task.initial_state(0)
    stepper = Darts(*parts, second_order=False) if mixed else OnePath(*parts)
    state = stepper.place(state._replace(stats=stepper.initial_stats(0)) if mixed else state)
    batch = Batch(images, labels, np.full((len(images), DRAWS), 0.3, "f"), None)

    def step(genotype):
        nonlocal state
        second = batch._replace(draws=None) if mixed else space.encode(genotype)
        state = jax.block_until_ready(stepper.step(state, (batch, second), 1e-3)[0])

    return step


def pytorch(space, skeleton, recipe, images, labels, mixed):
    import pytorch_reference as reference
    import torch
    from xautodl.models import CellStructure
    from xautodl.models.cell_searchs import nas201_super_nets, nasnet_super_nets

    stage, width, ops = skeleton.cells // 3, skeleton.channels, list(space.ops)
    if space.name == "nb201":
        kind = nas201_super_nets["DARTS-V1" if mixed else "ENAS"]
        network = kind(width, stage, 4, 10, ops, not mixed, False)
    else:
        ops = [op.replace("sep_conv", "dua_sepc").replace("dil_conv", "dil_sepc") for op in ops]
        network = nasnet_super_nets["DARTS"](width, stage, 4, 4, 3, 10, ops, False, False)
    assert len(network.cells) == skeleton.cells
    network = reference.best_mode(network)
    weights = network.get_weights() if mixed else network.parameters()
    optimizer = torch.optim.SGD(weights, 1e-3, momentum=0.9, weight_decay=recipe.weight_decay)
    adam = torch.optim.Adam(network.get_alphas(), 3e-4, (0.5, 0.999)) if mixed else None
    x = (torch.tensor(images, device=reference.DEVICE).permute(0, 3, 1, 2) - 120.0) / 60
    y = torch.tensor(labels, device=reference.DEVICE).long()

    def step(genotype):
        if mixed:  # spared the weights' gradients, which the original also computes
            adam.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(x)[1], y)
            loss.backward(inputs=network.get_alphas())
            adam.step()
        else:
            network.update_arch(CellStructure.str2structure(str(genotype)))
        reference.reference_step(network, optimizer, recipe, x, y).item()

    return step


def compare(args, name, mixed):
    from common import random_genotypes

    import mfnas_jax as mf
    from mfnas_jax.models.blueprints import Skeleton
    from mfnas_jax.training.recipes import RECIPES

    generator = np.random.default_rng(args.seed)
    images = generator.integers(256, size=(args.batch, 32, 32, 3), dtype=np.uint8)
    parts = (
        getattr(mf.spaces, name)(),
        Skeleton(17 if name == "nb201" else args.darts_cells),
        replace(RECIPES["supernet"], batch_size=args.batch),
        images,
        generator.integers(10, size=args.batch, dtype=np.int32),
    )
    first, *genotypes = random_genotypes(name, 5 if mixed else 41, args.seed)
    steps, starts, times = [], [], np.zeros((len(genotypes), 2))
    for build in (ours, pytorch):
        start = time.perf_counter()
        steps.append(build(*parts, mixed))
        steps[-1](first)
        starts.append(time.perf_counter() - start)
    for turn in np.array_split(np.arange(len(genotypes)), 4):
        for column, step in enumerate(steps):
            time.sleep(0.3)  # the other's threads spin for a while
            for row in turn:
                start = time.perf_counter()
                step(genotypes[row])
                times[row, column] = time.perf_counter() - start
    mine, theirs = np.median(times, axis=0) if mixed else times.mean(axis=0)
    print(
        f"{name}, {'darts' if mixed else 'path'}: {mine:.3f} s a step, PyTorch {theirs:.3f} s: "
        f"{theirs / mine:.2f}x; first step after {starts[0]:.0f} s and {starts[1]:.0f} s",
        flush=True,
    )


if __name__ == "__main__":
    from mfnas_jax.training.allocator import keep_freed_memory

    keep_freed_memory()  # for both, since they share the process
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--darts-cells", type=int, default=9, help="a multiple of 3, for xautodl")
    args = parser.parse_args()
    from common import machine

    print(machine())
    for case in (("nb201", False), ("nb201", True), ("darts", True)):
        compare(args, *case)
