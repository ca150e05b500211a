"""Decodes an image file as torchvision's ImageFolder, Resize, CenterCrop and ToTensor do."""

import io
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from certbench.errors import InputError
from certbench.formats.files import read_bytes
from certbench.problem.arrays import Floats

# ImageFolder's, so that both number the images of a folder alike.
SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")
MAX_PIXELS = 2**27

# Pillow goes by the contents, and would hand some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "BMP", "PPM", "TIFF", "WEBP")

Size = tuple[int, int]  # height and width


@dataclass(frozen=True)
class Framing:
    resize: Sequence[int] | None  # the shorter side, or height and width
    crop: Sequence[int] | None  # a square's side, or height and width

    def resized(self, image: Image.Image) -> Size:
        if self.resize and len(self.resize) == 1:
            side, shorter = self.resize[0], min(image.size)
            return side * image.height // shorter, side * image.width // shorter
        return (self.resize[0], self.resize[1]) if self.resize else (image.height, image.width)

    def cropped(self, image: Image.Image) -> Size:
        return (self.crop[0], self.crop[-1]) if self.crop else self.resized(image)


def decode(path: Path, framing: Framing) -> Image.Image:
    """The image in RGB, or in floating-point grey if it has more than 8 bits."""
    contents = io.BytesIO(read_bytes(path))
    too_large = InputError(f"{path}: it passes the limit of {MAX_PIXELS:,} pixels")
    try:
        # Pillow warns of large images, which are limited here, and of transparency that is dropped.
        with warnings.catch_warnings(action="ignore"):
            image = Image.open(contents, formats=_FORMATS)
            if max(math.prod(image.size), math.prod(framing.resized(image))) > MAX_PIXELS:
                raise too_large
            return image.convert("F" if image.mode.startswith(("I", "F")) else "RGB")
    except Image.DecompressionBombError:
        raise too_large from None
    except UnidentifiedImageError:
        raise InputError(f"{path}: this is not a PNG or JPEG image") from None
    except (EOFError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path}: truncated or malformed image ({error})") from error


def to_values(
    path: Path, image: Image.Image, framing: Framing, channels: int, pixel_max: float | None
) -> Floats:
    """Channels × height × width, from a decoded image."""
    deep = image.mode == "F"
    if deep and not pixel_max:
        raise InputError(
            f"{path}: the scale of its pixels is ambiguous, since they have more than 8 bits;"
            " set pixel_max to the value that stands for 1, such as 65535"
        )
    if not deep and pixel_max and pixel_max > 256:
        raise InputError(f"{path}: it is read with 8 bits, but pixel_max is {pixel_max:g}")
    if channels == 1 and not deep:
        image = image.convert("L")
    height, width = framing.resized(image)
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    if framing.crop:
        kept = framing.cropped(image)
        top, left = map(_crop_start, (height, width), kept)
        image = image.crop((left, top, left + kept[1], top + kept[0]))
    planes = np.moveaxis(np.atleast_3d(np.asarray(image)), 2, 0)
    planes = np.broadcast_to(planes, (channels, *planes.shape[1:]))
    return np.ascontiguousarray(planes, np.float64) / (pixel_max or 255)


def _crop_start(size: int, kept: int) -> int:
    """CenterCrop rounds a half to even. It pads a small image with black, the odd line last."""
    return round((size - kept) / 2) if size >= kept else -((kept - size) // 2)
