"""A model as a serialised `jax.export` module, which holds StableHLO."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxlib.mlir.dialects import stablehlo

from mfnas_jax.models.network import Network, to_variables
from mfnas_jax.training.model import Model

STABLEHLO_VERSION = "1.13.0"
"""One that JAX 0.10 reads. JAX's own choice is only four weeks behind itself."""


def to_stablehlo(model: Model) -> bytes:
    task, share, scale = model.task, model.description.centre_share, model.scale
    height, width, channels = task.blueprint.image_shape
    variables = to_variables(task.layout, model.state.params, model.state.stats)

    def classify(images: Array) -> Array:
        x = images.astype(jnp.float32)
        if scale.dtype != "uint8":
            x = jnp.round(jnp.clip((x - np.array(scale.low, "f")) * scale.gain.astype("f"), 0, 255))
        source, target = jnp.array(images.shape[1:3], jnp.float32), np.array([height, width], "f")
        zoom = jnp.full(2, jnp.max(target / source) / share) if share else target / source
        size, shift = (images.shape[0], height, width, channels), (target - zoom * source) / 2
        resized = jax.image.scale_and_translate(x, size, (1, 2), zoom, shift, "linear")
        x = task.normalise(jnp.round(resized))
        views = (x, x[:, :, ::-1])[: 1 + model.description.mirrored]
        logits = jnp.asarray(Network(task.blueprint).apply(variables, jnp.concatenate(views)))
        return jax.nn.softmax(logits.reshape(len(views), *x.shape[:1], -1).mean(axis=0))

    shape = jax.export.symbolic_shape(f"batch, height, width, {channels}")
    export = jax.export.export(jax.jit(classify), platforms=("cpu", "cuda", "tpu"))
    exported = export(jax.ShapeDtypeStruct(shape, np.dtype(scale.dtype)))
    portable = stablehlo.serialize_portable_artifact_str(exported.mlir_module(), STABLEHLO_VERSION)
    return bytes(replace(exported, mlir_module_serialized=portable).serialize())
