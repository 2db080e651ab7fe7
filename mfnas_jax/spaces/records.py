"""The stock spaces by name, and the space that a run folder or a bare cell stands for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mfnas_jax.errors import InputError
from mfnas_jax.genotypes import CellGenotype
from mfnas_jax.models.blueprints import Operation, Skeleton
from mfnas_jax.models.layers import Blueprint
from mfnas_jax.spaces.base import Space
from mfnas_jax.spaces.cells import CellSpace
from mfnas_jax.spaces.darts_cells import DartsSpace
from mfnas_jax.spaces.devices import DeviceSpace
from mfnas_jax.spaces.nb201_cells import NB201Space

Operations = Sequence[tuple[str, Operation]]

CELL_SPACES: dict[str, type[CellSpace]] = {"nb201": NB201Space, "darts": DartsSpace}
SPACES: dict[str, Callable[..., Space]] = {name: kind.of for name, kind in CELL_SPACES.items()}
SPACES[DeviceSpace.name] = DeviceSpace


def _hashable(option: Any) -> Any:
    return tuple(map(_hashable, option)) if isinstance(option, list) else option


class RecordedSpace(Space):
    """A space as a run folder has it: its options by their spellings, and none of its code."""

    trains = False

    def __init__(self, record: Mapping[str, Any]) -> None:
        self._title = record.get("space_class") or record["space"]
        self.names = tuple(record["choices"])
        self.options = _hashable(list(record["choices"].values()))
        self.edges = _hashable(list(record["edges"]))

    def network(self, genotype: Any, skeleton: Skeleton) -> Blueprint:
        raise missing_code(self._title)


def missing_code(title: str) -> InputError:
    return InputError(
        f"a run folder does not hold the code of {title}; give the space that builds its networks, "
        "as --space module:name"
    )


def from_record(record: Mapping[str, Any]) -> Space:
    """The inverse of `Space.record`, as far as that needs none of the user's code."""
    if record["space"] == DeviceSpace.name and not record.get("space_class"):
        return DeviceSpace()
    if record.get("choices"):
        return RecordedSpace(record)
    return CELL_SPACES[record["space"]](
        tuple(record["ops"]),
        record["nodes"],
        edge_ops=_hashable(record.get("edge_ops")),
    )


def space_of(genotype: CellGenotype, operations: Operations = ()) -> CellSpace:
    """The stock space that builds a cell's network."""
    return replace(CELL_SPACES[genotype.space].of(), operations=tuple(operations))
