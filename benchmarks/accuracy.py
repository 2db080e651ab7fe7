"""Does training here learn what the references learn? `python benchmarks/accuracy.py IMAGES.npz`

IMAGES.npz holds CIFAR-10 images with a test split. Two checks, on networks of 5 cells:
final accuracy beside PyTorch's under one recipe, and the order of 12 cells beside NAS-Bench-201's.
"""

import sys

import numpy as np
import pytorch_reference as reference
import torch
from scipy import stats

import mfnas_jax as mf
from mfnas_jax.models.blueprints import blueprint
from mfnas_jax.training.allocator import keep_freed_memory
from mfnas_jax.training.augment import Normalisation, augment
from mfnas_jax.training.final import TrainConfig, prepare
from mfnas_jax.training.step import Task
from mfnas_jax.training.trainer import epoch_batches


def pytorch_accuracy(settings: dict) -> float:
    """The reference network, from its own initial weights, on the batches that ours is given."""
    training = prepare(TrainConfig(**settings))
    recipe, normalise = training.recipe, Normalisation(*training.train.statistics())
    task = Task(blueprint(training.genotype, training.skeleton), recipe, normalise)
    torch.manual_seed(0)
    network = reference.best_mode(reference.reference_network(training.genotype, training.skeleton))
    optimizer = reference.reference_optimizer(network, recipe)

    def tensor(x):
        return torch.tensor(np.asarray(x), device=reference.DEVICE).permute(0, 3, 1, 2)

    for epoch in range(recipe.epochs):
        optimizer.param_groups[0]["lr"] = recipe.rate(epoch, recipe.epochs)
        network.drop_path_prob = recipe.drop_path * epoch / recipe.epochs
        for batch in epoch_batches(task, training.train, 0, epoch, recipe.epochs):
            x = tensor(augment(recipe, normalise, batch.images, batch.draws))
            labels = torch.tensor(batch.labels, device=reference.DEVICE).long()
            reference.reference_step(network, optimizer, recipe, x, labels)
    test = training.test
    with torch.no_grad():
        batches = test.batches(np.array_split(np.arange(len(test)), 20))
        guesses = torch.cat([network.eval()(tensor(normalise(x)))[1].argmax(1) for x in batches])
    return float(np.mean(guesses.cpu().numpy() == test.labels))


def final_accuracy(data: str) -> None:
    for genotype, channels in (("resnet", 16), ("mfnas", 8)):
        settings = {"genotype": genotype, "data": data, "cells": 5, "channels": channels}
        settings |= {"epochs": 8, "batch_size": 64}
        ours, theirs = mf.fit(**settings).test_accuracy, pytorch_accuracy(settings)
        print(f"{genotype}: {ours:.2%} here, {theirs:.2%} in PyTorch", flush=True)


def ranking(data: str) -> None:
    """Twelve cells at even steps through the table's order, so chosen before any training."""
    table = mf.tables.builtin_table("cifar10")
    archs = mf.spaces.whole(table.space).archs
    known = table.valid_accuracy[table.rows(archs), -1]
    chosen = np.argsort(known)[np.linspace(0, len(archs) - 1, 14).astype(int)[1:-1]]
    settings = {"cells": 5, "epochs": 3, "batch_size": 64}
    found = [mf.fit(table.space.decode(archs[i]), data, **settings).test_accuracy for i in chosen]
    spearman, kendall = (
        stats.spearmanr(found, known[chosen]),
        stats.kendalltau(found, known[chosen]),
    )
    print(f"ranking: Spearman {spearman[0]:.2f} (p = {spearman[1]:.3f}), Kendall {kendall[0]:.2f}")


if __name__ == "__main__":
    keep_freed_memory()
    final_accuracy(sys.argv[1])
    ranking(sys.argv[1])
