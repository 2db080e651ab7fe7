"""The activations that a convolution applies as it reads, which saves passes over memory."""

from mfnas_jax.models.kernels.native.code import Buffer, Value
from mfnas_jax.models.layers import HardSwish, Relu

type Activation = Relu | HardSwish | None


def _relu(x: Value) -> Value:
    return (x < 0).choose(0, x)  # NaN stays NaN


def activated(activation: Activation, x: Value) -> Value:
    match activation:
        case Relu():
            return _relu(x)
        case HardSwish():
            share = _relu(x * (1 / 6) + 0.5)
            return x * (share > 1).choose(1, share)
    return x


def passed_back(activation: Activation, pixel: Buffer, g: Value) -> Value:
    """The gradient of a pixel, from that of its activation."""
    match activation:
        case Relu():
            return (pixel.load() > 0).choose(g, 0)
        case HardSwish():
            x = pixel.load()
            return (x > -3).choose((x < 3).choose(g * (x * (1 / 3) + 0.5), g), 0)
    return g
