"""The operations of a cell space as users give them: by name, or as functions of their own."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any

from mfnas_jax.errors import InputError, one_line
from mfnas_jax.models.blueprints import Operation
from mfnas_jax.models.layers import Layer
from mfnas_jax.models.layout import chain_shape

type _Op = str | Operation | Mapping[str, Operation]
type Ops = Iterable[_Op] | Iterable[Iterable[_Op]]
"""One list for all edges, or one for each. A function goes by its name, or by its key."""

_WIDTH = 16


def read_ops(
    given: Ops,
) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...] | None, tuple[tuple[str, Operation], ...]]:
    """All names, each edge's if they differ, and the operations that are not built in."""
    own: dict[str, Operation] = {}

    def names(ops: Iterable[Any]) -> tuple[str, ...]:
        found = []
        for op in ops:
            if callable(op):
                op = {getattr(op, "__name__", "<function>"): op}
            for name, layers in op.items() if isinstance(op, Mapping) else [(op, None)]:
                if isinstance(name, str) and name.startswith("<"):
                    raise InputError("an operation needs a name: give it as {'name': function}")
                if layers and own.setdefault(name, layers) is not layers:
                    raise InputError(f"two operations are named {name!r}")
                found.append(name)
        return tuple(found)

    ops: list[Any] = [given] if isinstance(given, str) else list(given)  # of a mapping, its keys
    if ops and all(isinstance(op, list | tuple) for op in ops):
        by_edge = tuple(map(names, ops))
        every = tuple(dict.fromkeys(op for edge in by_edge for op in edge))
    else:
        by_edge, every = None, names(ops)
    for name, layers in own.items():
        _check(name, layers)
    return every, by_edge, tuple(own.items())


def _check(name: str, operation: Operation) -> None:
    try:
        chain = tuple(operation(_WIDTH, 1))
    except Exception as error:  # whatever the user's function raises
        raise InputError(
            f"operation {name!r} must take (width, stride) and return layers: {one_line(error)}"
        ) from None
    for layer in chain:
        if not isinstance(layer, Layer):
            raise InputError(f"operation {name!r} returns {layer!r:.80}, which is not a layer")
    if (shape := chain_shape(chain, (8, 8, _WIDTH))) != (8, 8, _WIDTH):
        raise InputError(
            f"at stride 1, operation {name!r} must keep the shape (8, 8, {_WIDTH}), unlike {shape}"
        )


def fingerprint(operation: Operation) -> str:
    """Changes when the layers do, so that a run does not resume with another operation."""
    return hashlib.sha256(repr(tuple(operation(_WIDTH, 1))).encode()).hexdigest()[:12]
