"""A model as a serialised `jax.export` module, which holds StableHLO."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mfnas_jax.models.network import Network, to_variables
from mfnas_jax.training.model import Model


def to_stablehlo(model: Model) -> bytes:
    task, share = model.task, model.description.centre_share
    height, width, channels = task.blueprint.image_shape
    variables = to_variables(task.layout, model.state.params, model.state.stats)

    def classify(images: Array) -> Array:
        source, target = jnp.array(images.shape[1:3], jnp.float32), np.array([height, width], "f")
        scale = jnp.full(2, jnp.max(target / source) / share)
        resized = jax.image.scale_and_translate(
            images.astype(jnp.float32),
            (images.shape[0], height, width, channels),
            (1, 2),
            scale,
            (target - scale * source) / 2,
            "linear",
        )
        logits = Network(task.blueprint).apply(variables, task.normalise(jnp.round(resized)))
        return jax.nn.softmax(jnp.asarray(logits))

    shape = jax.export.symbolic_shape(f"batch, height, width, {channels}")
    export = jax.export.export(jax.jit(classify), platforms=("cpu", "cuda", "tpu"))
    return bytes(export(jax.ShapeDtypeStruct(shape, np.uint8)).serialize())
