"""A search space: a graph, the options of each edge, its flow and, if it trains, its network."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mfnas_jax.errors import InputError, unknown
from mfnas_jax.flow.min_cut import least_cut
from mfnas_jax.genotypes import NONE, Choice, Genotype
from mfnas_jax.genotypes.choice import spelling
from mfnas_jax.models.blueprints import Skeleton
from mfnas_jax.models.layers import Blueprint
from mfnas_jax.models.size import Size, blueprint_size
from mfnas_jax.spaces.options import check_options, spellings

type AnyArray = Any
"""A JAX or a NumPy array. The result is of the same kind, so host code compiles nothing."""

BLANK = -1
"""Fills an arch that stands for "no architecture", so that batches keep their shape."""


class TrainingDefaults(NamedTuple):
    """How a space's networks are trained unless the user says otherwise."""

    search_size: tuple[int, int] = (17, 16)  # the skeleton's cells and channels
    final_size: tuple[int, int] = (17, 16)
    imagenet_size: tuple[int, int] = (17, 16)
    search_recipe: str = "nb201"
    final_recipe: str = "nb201"
    imagenet_recipe: str = "nb201"
    valid_fraction: float = 0.5
    data: str | None = None  # one of these is searched if neither images nor a table are given
    table: str | None = None


class Space:
    """A multi-graph with one parallel edge for each option (section 3 of the paper).

    A subclass sets `edges` and `options`, and overrides what else differs. An *arch* is an int32
    array [cells, edges] of indices into each edge's options. Methods that take `archs` accept any
    leading batch axes.
    """

    name: ClassVar[str] = "graph"
    num_cells: ClassVar[int] = 1
    defaults: ClassVar[TrainingDefaults] = TrainingDefaults()
    integer_flow: bool = False  # whether `flow` may be given capacities in integer units

    edges: Sequence[tuple[int, int]]  # (source, target); flow runs from node 0 to the last
    options: Sequence[Sequence[Hashable]]  # for each edge

    def __init_subclass__(cls) -> None:
        if "flow" in vars(cls) and "integer_flow" not in vars(cls):
            cls.integer_flow = False

    @cached_property
    def names(self) -> Sequence[str]:
        """The key of each edge in a genotype."""
        return tuple(f"{source}->{target}" for source, target in self.edges)

    def flow(self, carried: Array) -> Array:
        """Each cell's flow [..., cells], from its edges' capacities [..., cells, edges]."""
        return least_cut(self.edges, carried)

    def solve(self, capacity: Array) -> Array:
        """An arch of maximum flow. If flow never falls as an edge widens, each takes its widest."""
        return jnp.argmax(capacity, axis=-1).astype(jnp.int32)

    def is_valid(self, archs: AnyArray) -> AnyArray:
        """Whether each arch is worth evaluating. False for blanks. It must work under `jit`."""
        counts = np.array([len(own) for own in self.options])
        return ((archs >= 0) & (archs < counts)).all(axis=(-2, -1))

    def canonical(self, archs: AnyArray) -> AnyArray:
        """One spelling for all archs that are the same network."""
        return archs

    def network(self, genotype: Any, skeleton: Skeleton) -> Blueprint:
        """The layers that a genotype stands for. Only a space that trains defines it."""
        raise InputError(f"the {self.name} space has no networks to train")

    @property
    def trains(self) -> bool:
        return type(self).network is not Space.network

    def overrides(self, *names: str) -> bool:
        """Whether one of these methods is defined outside this package."""
        modules = (getattr(type(self), name).__module__ for name in names)
        return any(module.partition(".")[0] != "mfnas_jax" for module in modules)

    @property
    def is_restricted(self) -> bool:
        """Whether it has a rule of its own on which archs are valid."""
        return self.overrides("is_valid")

    def network_size(self, genotype: Genotype, skeleton: Skeleton) -> Size:
        return blueprint_size(self.network(genotype, skeleton))

    @cached_property
    def ops(self) -> tuple[str, ...]:
        """The columns of the capacity matrix."""
        return tuple(f"option {i + 1}" for i in range(max(map(len, self.options))))

    @cached_property
    def allowed(self) -> np.ndarray:
        """[cells, edges, ops]: the columns that each edge has."""
        check_options(self)
        counts = np.array([[len(own)] for own in self.options])
        return (np.arange(len(self.ops)) < counts)[None]

    @cached_property
    def ordered(self) -> tuple[bool, ...]:
        """For each edge, whether its options are numbers, of which near ones act alike."""
        return tuple(
            all(isinstance(option, Real) and not isinstance(option, bool) for option in own)
            for own in self.options
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.num_cells, len(self.edges)

    @property
    def none(self) -> int:
        """The index of `none`; one past the last column if the space lacks it."""
        return (*self.ops, NONE).index(NONE)

    @property
    def real_ops(self) -> np.ndarray:
        """The indices of all columns but `none`."""
        return np.array([i for i, op in enumerate(self.ops) if op != NONE], np.int32)

    @cached_property
    def decisions(self) -> list[np.ndarray]:
        """The independent choices that make an arch, each [options, consecutive edges it fills]."""
        return [np.flatnonzero(own).astype(np.int32)[:, None] for own in self.allowed[0]]

    def compose(self, picks: AnyArray) -> AnyArray:
        """The archs that take option `picks[..., i]` of each decision i."""
        xp = picks.__array_namespace__()
        parts = [xp.asarray(options)[picks[..., i]] for i, options in enumerate(self.decisions)]
        return xp.concatenate(parts, axis=-1).reshape(*picks.shape[:-1], *self.shape)

    def picks(self, arch: AnyArray) -> list[AnyArray]:
        """The inverse of `compose`, for one arch."""
        flat, found = arch.ravel(), []
        for options in self.decisions:
            found.append((flat[: options.shape[1]] == options).all(axis=1).argmax())
            flat = flat[options.shape[1] :]
        return found

    def option_totals(self, values: AnyArray) -> list[AnyArray]:
        """For each decision, each option's sum of `values` [cells, edges, ops] over its edges."""
        rows, totals = values.reshape(-1, len(self.ops)), []
        for options in self.decisions:
            totals.append(rows[np.arange(options.shape[1]), options].sum(axis=1))
            rows = rows[options.shape[1] :]
        return totals

    @property
    def size(self) -> int:
        """The number of archs, before equivalent and invalid ones are removed."""
        return math.prod(map(len, self.decisions))

    def enumerate(self) -> np.ndarray:
        """All archs, [size, cells, edges]."""
        counts = np.array([len(options) for options in self.decisions])
        strides = self.size // np.cumprod(counts)
        return self.compose(np.arange(self.size)[:, None] // strides % counts)

    def sample(self, key: Array, num: int) -> Array:
        """Uniform draws with replacement, [num, cells, edges]."""
        counts = np.array([len(options) for options in self.decisions])
        return self.compose(jax.random.randint(key, (num, len(counts)), 0, counts))

    def neighbours(self, arch: Array) -> Array:
        """The archs that differ from one arch on a single edge, [num, cells, edges]."""
        counts = np.array([len(options) for options in self.decisions])
        steps = [(edge, step) for edge, count in enumerate(counts) for step in range(1, count)]
        edges, shifts = np.array(steps or [(0, 0)]).T
        moves = np.eye(len(counts), dtype=np.int32)[edges] * shifts[:, None]
        here = (jnp.asarray(arch).reshape(-1, 1) > np.arange(len(self.ops))) & self.allowed[0]
        return self.compose((here.sum(axis=1) + moves) % counts)

    def mutate(self, key: Array, arch: Array) -> Array:
        """One random change, as regularized evolution makes it."""
        return jax.random.choice(key, self.neighbours(arch))

    @cached_property
    def spellings(self) -> list[list[Any]]:
        """Each edge's options as JSON holds them."""
        return [spellings(own) for own in self.options]

    @cached_property
    def _indices(self) -> list[tuple[dict[Hashable, int], dict[str, int]]]:
        """For each edge, the index of each option, and of the JSON text of each."""
        return [
            ({o: i for i, o in enumerate(own)}, {json.dumps(s): i for i, s in enumerate(spelled)})
            for own, spelled in zip(self.options, self.spellings, strict=True)
        ]

    def encode(self, genotype: Genotype | Mapping[str, Any] | str) -> np.ndarray:
        """The arch of a genotype or of its text."""
        try:
            given = json.loads(genotype) if isinstance(genotype, str) else genotype
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, Mapping) or given.keys() != set(self.names):
            shown = f"{genotype!s:.130}"
            raise InputError(f"{shown} is not a mapping of exactly {', '.join(self.names)}")
        arch, own = [], given.spelled() if isinstance(given, Choice) else None
        for name, (by_value, by_text) in zip(self.names, self._indices, strict=True):
            value = given[name]
            spelled = spelling(value) if own is None else own[name]
            index = by_text.get(json.dumps(spelled))
            if index is None and isinstance(value, Real):  # 16.0 for 16
                index = by_value.get(float(value))
            if index is None:
                raise unknown(name, json.dumps(spelled), by_text)
            arch.append(index)
        return np.array([arch], np.int32)

    def _checked(self, arch: ArrayLike) -> list[list[int]]:
        indices = np.asarray(jax.device_get(arch))
        if indices.shape != self.shape or indices.min() < 0 or indices.max() >= len(self.ops):
            raise InputError(f"not an arch of this {self.name} space: {indices.tolist()}")
        return list(indices.tolist())

    def decode(self, arch: ArrayLike) -> Genotype:
        """The genotype of one arch."""
        (picks,) = self._checked(arch)
        if any(i >= len(own) for i, own in zip(picks, self.options, strict=True)):
            raise InputError(f"not an arch of this {self.name} space: {[picks]}")
        options = {n: own[i] for n, own, i in zip(self.names, self.options, picks, strict=True)}
        return Choice(options, [own[i] for own, i in zip(self.spellings, picks, strict=True)])

    def parse(self, text: str) -> Genotype:
        """Read a genotype and check that it belongs to this space."""
        return self.decode(self.encode(text))

    def read(self, text: str) -> Genotype:
        """Read a genotype that `network` can build, though a search might not propose it."""
        return self.parse(text)

    def record(self) -> dict[str, Any]:
        """What a run folder keeps, to tell spaces apart and to be read without their code."""
        own = type(self).__module__.partition(".")[0] != "mfnas_jax"
        return {
            "space": self.name,
            "space_class": type(self).__name__ if own else None,
            "choices": dict(zip(self.names, self.spellings, strict=True)),
            "edges": self.edges,
        }

    @cached_property
    def _identity(self) -> tuple[type, str]:
        """Equal spaces share compiled controllers."""
        kind = type(self)
        derived = {name for name in dir(kind) if isinstance(getattr(kind, name), cached_property)}
        own = {name: value for name, value in vars(self).items() if name not in derived}
        with np.printoptions(threshold=2**62):
            return kind, repr((self.edges, self.options, self.names, self.ops, own))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Space) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)
