"""Turn settings into the parts of a search, checking them before anything is written."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mfnas_jax.controllers import Controller
from mfnas_jax.errors import InputError, unknown
from mfnas_jax.evaluators.base import Evaluator
from mfnas_jax.evaluators.lookup import TableEvaluator
from mfnas_jax.evaluators.objective import ObjectiveEvaluator
from mfnas_jax.models.blueprints import Skeleton
from mfnas_jax.models.size import size_limit
from mfnas_jax.runs.config import SearchConfig
from mfnas_jax.runs.schedule import Schedule, build_schedule, round_epochs
from mfnas_jax.runs.strategies import build_controller
from mfnas_jax.spaces import Domain, Space, whole
from mfnas_jax.tables import BUILTIN, Table, builtin_table, read_table
from mfnas_jax.tables.table import describe_epochs


@dataclass(frozen=True)
class Plan:
    """A search that is ready to run."""

    config: SearchConfig
    controller: Controller
    schedule: Schedule
    evaluator: Evaluator
    source: str  # where the scores come from, in words
    identity: dict[str, Any]  # what else must be unchanged for a run to resume
    remarks: list[str] = field(default_factory=list)

    def resolved(self) -> dict[str, Any]:
        """The settings that decide the trials, with every default filled in."""
        config, space = self.config, self.controller.domain.space
        return {
            "command": "search",
            "space": space.name,
            "ops": space.ops,
            "nodes": space.nodes,
            "strategy": config.strategy,
            "seed": config.seed,
            "budget": sum(this.places for this in self.schedule),
            "candidates": [this.places for this in self.schedule],
            "promoted": [this.promoted for this in self.schedule],
            "epochs": [this.epochs for this in self.schedule],
            "epsilons": [this.epsilon for this in self.schedule],
            "max_params": config.max_params,
            "max_macs": config.max_macs,
            "cells": config.skeleton().cells,
            "channels": config.channels,
            **self.identity,
        }


def assemble(
    config: SearchConfig, domain: Domain, epochs: Sequence[int | None]
) -> tuple[Controller, Schedule]:
    if not domain.size:
        raise InputError("no network is within both size limits")
    schedule = build_schedule(config, epochs, domain.size)
    return build_controller(config.strategy, domain, schedule), schedule


def bounded_domain(config: SearchConfig, skeleton: Skeleton) -> Domain:
    space = config.build_space()
    return whole(
        space, tuple(size_limit(space, skeleton, *bound) for bound in config.bounds.items())
    )


def plan_objective(config: SearchConfig, objective: Callable[..., float]) -> Plan:
    evaluator = ObjectiveEvaluator(objective)
    if config.table is not None:
        raise InputError("give an objective or a table, not both")
    if config.epochs and not evaluator.takes_epochs:
        raise InputError("epochs are set, but the objective takes only a genotype")
    epochs = round_epochs(config) if evaluator.takes_epochs else [None]
    parts = assemble(config, bounded_domain(config, config.skeleton()), epochs)
    return Plan(config, *parts, evaluator, "an objective function", {})


def open_table(name: str, space: Space) -> Table:
    if name.lower() in BUILTIN:
        return builtin_table(name.lower(), space)
    path = Path(name).expanduser()
    if not path.exists() and path.name == path.stem == name:
        raise unknown("table", name, BUILTIN)
    return read_table(path, space)


def plan_table(config: SearchConfig) -> Plan:
    table = open_table(config.table or "cifar10", config.build_space())
    side = table.image_size
    evaluator = TableEvaluator(table, config.skeleton(table.classes, (side, side, 3)))
    epochs: Sequence[int | None] = round_epochs(config)
    remarks = []
    if config.epochs is None and not set(epochs) <= set(table.epochs):
        epochs = [table.epochs[-1] or None]
        held = f" (it has epochs {describe_epochs(table.epochs)})" if epochs[0] else ""
        remarks.append(
            f"The table has no scores for the default epochs{held}, so nothing is promoted: "
            "each trial is a new cell, at the score and cost of its full training."
        )
    parts = assemble(config, evaluator.domain(set(epochs), config.bounds), epochs)
    identity = {"table_content": table.digest()}
    return Plan(config, *parts, evaluator, f"the {table.name} table", identity, remarks)
