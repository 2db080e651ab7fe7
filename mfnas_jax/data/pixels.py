"""Turn any image into uint8 pixels of the size that a network takes."""

import io
import math
import warnings
from pathlib import Path
from typing import TypeAlias

import numpy as np
from PIL import Image, ImageOps

from mfnas_jax.errors import InputError
from mfnas_jax.models.layout import Shape

Item: TypeAlias = Path | bytes | np.ndarray
"""An image file, its content, or its pixels as uint8 [height, width, channels]."""

Box = tuple[float, float, float, float]
_GREY_MODES = {"1", "L", "LA", "I", "F", "I;16", "I;16L", "I;16B"}
_TURNED = {5, 6, 7, 8}  # EXIF orientations that swap the sides
_ORIENTATION = 0x0112
DECODE_ERRORS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _open(item: Path | bytes) -> Image.Image:
    return Image.open(io.BytesIO(item) if isinstance(item, bytes) else item)


def item_shape(item: Item) -> Shape:
    """An image's upright size and its colours, from its header alone."""
    if isinstance(item, np.ndarray):
        return item.shape[0], item.shape[1], item.shape[2]
    with _open(item) as image:
        turned = "exif" in image.info and image.getexif().get(_ORIENTATION) in _TURNED
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if image.mode in _GREY_MODES else 3


def _decode(item: Path | bytes, shape: Shape) -> Image.Image:
    with _open(item) as image:
        # A JPEG can be decoded at a fraction of its size, which saves most of a photo's work.
        enough = max(256, 2 * max(shape[:2]))
        image.draft(None, (enough, enough))
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    return _flatten(image, shape[2])


def _flatten(image: Image.Image, channels: int) -> Image.Image:
    """8-bit grey or RGB, with transparency on white."""
    if channels not in (1, 3):
        raise ValueError(f"an image file cannot supply {channels} channels")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        image = Image.fromarray(as_uint8(np.asarray(image), "the image"))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def as_uint8(values: np.ndarray, name: str) -> np.ndarray:
    """Pixels as uint8, from floats in [0, 1], numbers in [0, 255], or 16-bit integers."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "buif":
        raise InputError(f"{name} must hold numbers, not {values.dtype}")
    low, high = float(values.min()), float(values.max())
    if values.dtype == np.uint16 and high > 255:
        return (values >> 8).astype(np.uint8)
    if not 0 <= low <= high <= 255:
        raise InputError(
            f"{name} has values from {low:g} to {high:g}; give pixels in [0, 1] or [0, 255], "
            "before any normalisation"
        )
    scale = 255 if high <= 1 and values.dtype.kind in "bf" else 1
    pixels = np.empty(values.shape, np.uint8)
    for start in range(0, len(values), 1024):  # in parts, so that no second float copy is made
        pixels[start : start + 1024] = np.rint(values[start : start + 1024] * np.float32(scale))
    return pixels


def _centre_box(width: int, height: int, shape: Shape, share: float) -> Box:
    """The largest central box in `shape`'s proportions, with each side cut to `share`."""
    scale = min(width / shape[1], height / shape[0]) * share
    left, top = max(width - scale * shape[1], 0) / 2, max(height - scale * shape[0], 0) / 2
    return left, top, width - left, height - top


def _random_box(width: int, height: int, generator: np.random.Generator) -> Box | None:
    """ImageNet training's crop: 8-100% of the area, in proportions from 3:4 to 4:3."""
    for _ in range(10):
        area = width * height * generator.uniform(0.08, 1)
        ratio = (4 / 3) ** generator.uniform(-1, 1)
        wide, tall = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < wide <= width and 0 < tall <= height:
            left, top = generator.integers([width - wide + 1, height - tall + 1]).tolist()
            return left, top, left + wide, top + tall
    return None


def to_pixels(
    item: Item, shape: Shape, share: float = 1.0, generator: np.random.Generator | None = None
) -> np.ndarray:
    """Crop, at the centre or with `generator` at random, and resize to `shape`."""
    if not isinstance(item, np.ndarray):
        planes = [_decode(item, shape)]
    elif item.shape == shape and share == 1 and generator is None:
        return item
    elif item.shape[2] == shape[2]:
        planes = [Image.fromarray(plane) for plane in np.moveaxis(item, 2, 0)]
    elif item.shape[2] in (1, 3, 4):
        planes = [_flatten(Image.fromarray(item[..., 0] if item.shape[2] == 1 else item), shape[2])]
    else:
        raise ValueError(f"it has {item.shape[2]} channels, not {shape[2]}")
    size = planes[0].size
    box = (generator and _random_box(*size, generator)) or _centre_box(*size, shape, share)
    return np.dstack(
        [np.asarray(p.resize(shape[1::-1], Image.Resampling.BILINEAR, box)) for p in planes]
    )
