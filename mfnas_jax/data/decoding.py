"""Decode an image file: upright, with transparency on white, and with all of its bits."""

import io
import re
import warnings
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageFile

from mfnas_jax._support.archives import archived
from mfnas_jax.models.layout import Shape

type Item = Path | bytes | np.ndarray
"""An image file, its content, or its pixels [height, width, channels]."""

type Picture = Image.Image | np.ndarray
"""A decoded image: Pillow's if it is 8-bit grey or RGB, and otherwise [height, width, channels]."""

_GREY_MODES = {"1", "L", "LA", "I", "F", "I;16", "I;16L", "I;16B"}
_TURNS = {  # by EXIF orientation; from 5 on, they swap the sides
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # odd EXIF


def _open(item: Path | bytes) -> ImageFile.ImageFile:
    content = item if isinstance(item, bytes) else archived(item)
    image = Image.open(item if content is None else io.BytesIO(content))
    if image.format == "PPM" and image.tile[0][::3] == ("ppm", ("RGB", 65535)):
        # Pillow's own decoder would round to 8 bits, where this one lets `_low_bytes` work.
        image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]
    return image


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Pillow raises many kinds for broken metadata, and the pixels may be sound
        return 1


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # first, because Pillow turns a TIFF as it loads it
    turn = _TURNS.get(_orientation(image))
    return image if turn is None else image.transpose(turn)


def item_shape(item: Item) -> Shape:
    """An image's upright size and its colours, from its header alone."""
    if isinstance(item, np.ndarray):
        return item.shape[0], item.shape[1], item.shape[2]
    with _open(item) as image:
        turned = "exif" in image.info and 5 <= _orientation(image) <= 8
        height, width = image.size if turned else image.size[::-1]
        return height, width, 1 if image.mode in _GREY_MODES else 3


def flatten(image: Image.Image) -> Image.Image:
    """8-bit grey or RGB, with transparency on white."""
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)


def decode(item: Item, enough: int | None = None) -> Picture:
    """With `enough`, a JPEG may come at a fraction of its size, which saves most of the work."""
    if isinstance(item, np.ndarray):
        return item
    with _open(item) as image:
        if enough:
            image.draft(None, (enough, enough))
        packing = _packing(image.tile[0].args) if image.tile else ""
        upright = _upright(image)
    if upright.mode.startswith(("I", "F")):
        return np.asarray(upright)[..., None]
    if re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", packing):
        high = np.asarray(upright, np.uint16)
        values, alpha = high[..., :3] << 8 | _low_bytes(item, packing), high[..., 3:] / 255
        if upright.mode == "RGBA" and alpha.min() < 1:
            return np.rint(values * alpha + 65535 * (1 - alpha)).astype(np.uint16)
        return values
    return flatten(upright)


def _packing(arguments: object) -> str:
    """Pillow's name for the way that a file stores a pixel."""
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _low_bytes(item: Path | bytes, packing: str) -> np.ndarray:
    """Pillow keeps only the high bytes of 16-bit colour. The other byte order gives the rest."""
    grey = packing.startswith("LA")  # it has one byte order, but its four bytes pass for RGBA
    other = "RGBA" if grey else packing[:-1] + ("L" if packing.endswith("B") else "B")
    with _open(item) as image:
        image.tile = [
            tile._replace(args=(other, *tile.args[1:]) if isinstance(tile.args, tuple) else other)
            for tile in image.tile
        ]
        return np.asarray(_upright(image))[..., slice(1, 2) if grey else slice(3)]
