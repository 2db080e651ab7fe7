"""Flax modules that run a blueprint."""

from collections.abc import Iterator, Mapping
from functools import reduce
from types import ModuleType
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.traverse_util import flatten_dict, unflatten_dict
from jax import Array

from mfnas_jax.models import layers
from mfnas_jax.models.kernels import plain
from mfnas_jax.models.layers import Blueprint, Chain, Layer, run_network
from mfnas_jax.models.layout import COLLECTIONS, Layout, Weight, layer_weights


def _along(kernels: ModuleType, axis: str, values: Array) -> Array:
    return values.reshape([-1 if name == axis else 1 for name in kernels.AXES])


@jax.custom_jvp
def hard_swish(x: Array) -> Array:
    return x * jnp.clip(x * (1 / 6) + 0.5, 0, 1)


# The derivative that JAX finds by itself takes a division, and several times the comparisons.
hard_swish.defjvps(lambda g, _, x: g * jnp.where(jnp.abs(x) < 3, x * (1 / 3) + 0.5, x > 0))


def _strip(kernels: ModuleType, layer: layers.Strip, x: Array, kernel: Array) -> Array:
    """As a 1 x 1 convolution of each pixel's neighbours, which every set of kernels has."""
    axis, reach = kernels.AXES.index("hw"[layer.axis]), layer.size // 2
    padded = jnp.pad(x, [(reach, reach) if i == axis else (0, 0) for i in range(4)])
    taps = [
        jax.lax.slice_in_dim(padded, start, start + x.shape[axis], layer.step, axis)
        for start in range(layer.size)
    ]
    stacked = jnp.concatenate(taps, kernels.AXES.index("c"))
    return kernels.conv(stacked, kernel.reshape(1, 1, -1, layer.features), 1, 0)


def apply_layer(
    kernels: ModuleType,
    layer: Layer,
    x: Array,
    weights: Mapping[str, Array],
    kept: Array | None,
    **options: Layer,
) -> Array:
    """Any layer but `Norm` and `Concat`. `kept` [batch] is what a `DropPath` multiplies by.

    The `options` go to a convolution.
    """
    axes = kernels.AXES
    kernel = weights["kernel"].astype(x.dtype) if "kernel" in weights else None
    match layer:
        case layers.Relu():
            return jax.nn.relu(x)
        case layers.HardSwish():
            return hard_swish(x)
        case layers.Conv():
            return kernels.conv(x, kernel, layer.stride, layer.padding, **options)
        case layers.Strip():
            return _strip(kernels, layer, x, weights["kernel"].astype(x.dtype))
        case layers.Depthwise():
            return kernels.depthwise(
                x, kernel, layer.stride, layer.padding, layer.dilation, **options
            )
        case layers.Pool():
            pool = kernels.max_pool if layer.kind == "max" else kernels.avg_pool
            return pool(x, layer.size, layer.stride, layer.padding)
        case layers.Gate():
            return x * weights["scale"].astype(x.dtype)
        case layers.Shift():
            pads = [(-1, 1, 0) if axis in "hw" else (0, 0, 0) for axis in axes]
            return jax.lax.pad(x, jnp.zeros((), x.dtype), pads)
        case layers.Zero(stride):
            rows = tuple(slice(None, None, stride if axis in "hw" else 1) for axis in axes)
            return jnp.zeros_like(x[rows])
        case layers.DropPath():
            return x if kept is None else x * _along(kernels, "n", kept).astype(x.dtype)
        case layers.Quadrants() | layers.Resize():
            shares = (layer.weights(x.shape[axes.index(axis)]).astype(x.dtype) for axis in "hw")
            formula = f"{axes},Hh,Ww->{axes.replace('hw', 'HW')}"
            return jnp.einsum(formula, x, *shares, precision=plain.precision(x))
        case layers.Classify():
            pooled = x.mean(axis=(axes.index("h"), axes.index("w")), dtype=jnp.float32)
            features = pooled if axes[0] == "n" else pooled.T
            logits = jnp.dot(features, weights["kernel"], precision=plain.precision(features))
            return logits + weights["bias"]
    raise TypeError(layer)


class Layers(nn.Module):
    """One chain of layers: an edge of a cell, a stem or a head.

    `kernels` is `kernels.plain` or `kernels.cpu`, and decides the order of `x`'s axes. Under
    `axis_name`, batch statistics are taken over all devices. `apart` keeps XLA from fusing layers,
    which on a CPU would compute each of them again for every reader.
    """

    chain: Chain
    kernels: ModuleType = plain
    axis_name: str | None = None
    apart: bool = False

    @nn.compact
    def __call__(self, x: Array, train: bool, path_scales: Iterator[Array] | None = None) -> Array:
        for position, layer in enumerate(self.chain):
            if self._before(position + 1):
                continue
            x = self._apply(layer, position, x, train, path_scales)
            if self.apart and not isinstance(layer, layers.Relu | layers.HardSwish | layers.Norm):
                x = jax.lax.optimization_barrier(x)
        return x

    def _before(self, position: int) -> dict[str, Layer]:
        """The activation before this layer, if the kernels let the layer apply it."""
        match self.chain[max(position - 1, 0) : position + 1]:
            case first, layers.Conv() | layers.Depthwise():
                return {"before": first} if first in getattr(self.kernels, "APPLIES", ()) else {}
        return {}

    def _variable(self, name: str, weight: Weight) -> Any:
        def initial() -> Array:
            noise = jax.random.uniform(self.make_rng("params"), weight.shape, minval=-1)
            return weight.centre + weight.spread * noise

        return self.variable(weight.collection, name, initial)

    def _apply(
        self, layer: Layer, position: int, x: Array, train: bool, scales: Iterator[Array] | None
    ) -> Array:
        kernels, axes = self.kernels, self.kernels.AXES
        height, width, channels = (x.shape[axes.index(axis)] for axis in "hwc")
        specs = layer_weights(layer, (height, width, channels))
        own = {name: self._variable(f"{name}{position}", spec) for name, spec in specs.items()}
        if isinstance(layer, layers.Norm):
            return self._normalise(x, own, train)
        if isinstance(layer, layers.Concat):
            parts = [
                Layers(branch, kernels, self.axis_name, name=f"branch{position}_{i}")(x, train)
                for i, branch in enumerate(layer.branches)
            ]
            return jnp.concatenate(parts, axis=axes.index("c"))
        kept = next(scales) if scales and isinstance(layer, layers.DropPath) else None
        weights = {name: variable.value for name, variable in own.items()}
        return apply_layer(kernels, layer, x, weights, kept, **self._before(position))

    def _normalise(self, x: Array, own: dict[str, Any], train: bool) -> Array:
        scale, bias, epsilon = own["scale"].value, own["bias"].value, layers.Norm.epsilon
        if not train:
            gain = scale * jax.lax.rsqrt(own["var"].value + epsilon)
            offset = bias - own["mean"].value * gain
            return (x * _along(self.kernels, "c", gain) + _along(self.kernels, "c", offset)).astype(
                x.dtype
            )
        y, mean, var = self.kernels.batch_norm(x, scale, bias, epsilon, self.axis_name)
        count = x.size // len(scale) * (jax.lax.axis_size(self.axis_name) if self.axis_name else 1)
        if not self.is_initializing():
            old = own["mean"].value, own["var"].value
            own["mean"].value, own["var"].value = layers.Norm.running(old, (mean, var), count)
        return y


class Network(nn.Module):
    """A whole network, from normalised images, with their axes in the kernels' order, to logits.

    In training it returns a list: the logits, then the auxiliary head's if the blueprint has one.
    `path_scales` [batch, drop paths] multiplies each example on each edge that can be dropped.
    """

    blueprint: Blueprint
    axis_name: str | None = None
    kernels: ModuleType = plain

    @nn.compact
    def __call__(self, images: Array, train: bool = False, path_scales: Array | None = None) -> Any:
        scales = None if path_scales is None else iter(path_scales.T)
        apart = self.kernels is not plain

        def apply(path: str, chain: Chain, x: Array) -> Array:
            x = jax.lax.optimization_barrier(x) if apart and chain else x
            return Layers(chain, self.kernels, self.axis_name, apart, name=path)(x, train, scales)

        def join(parts: list[Array]) -> Array:
            return jnp.concatenate(parts, self.kernels.AXES.index("c")) if parts[1:] else parts[0]

        logits = run_network(self.blueprint, images, apply, lambda x: reduce(jnp.add, x), join)
        return logits if train else logits[0]


def to_variables(layout: Layout, params: Any, stats: Any) -> dict[str, Any]:
    """Flat vectors as the variables of a `Network`."""
    named = layout.named(params, stats)
    tree = {(layout.weights[p].collection, *p.split("/")): value for p, value in named.items()}
    return {collection: {} for collection in COLLECTIONS} | unflatten_dict(tree)


def flat_stats(layout: Layout, variables: Any) -> Array:
    """The `batch_stats` of `variables` as one vector."""
    named = flatten_dict(variables.get("batch_stats", {}), sep="/")
    parts = [named[path] for path, w in layout.weights.items() if w.collection == "batch_stats"]
    return jnp.concatenate(parts) if parts else jnp.zeros(0)
