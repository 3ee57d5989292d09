"""Images to and from the encoded files that an Image column stores."""

from __future__ import annotations

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from arrowset.errors import FileFormatError, SchemaError, import_extra, loaded_class

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def is_image_class(kind: type) -> bool:
    return issubclass(kind, loaded_class("PIL.Image", "Image"))


def encode_image(value: Any) -> dict[str, Any]:
    """Return the stored form of a Pillow image, a pixel array, an encoded file, or the path of one."""
    if isinstance(value, Mapping):
        if value.get("bytes") is not None:
            return {"bytes": value["bytes"], "path": value.get("path")}
        value = value.get("path")
    if isinstance(value, bytes):
        return {"bytes": value, "path": None}
    if isinstance(value, str | os.PathLike):
        with open(value, "rb") as file:
            return {"bytes": file.read(), "path": os.path.basename(value)}
    if isinstance(value, np.ndarray):
        value = import_extra("PIL.Image", "image").fromarray(value)
    if not is_image_class(type(value)):
        raise SchemaError(f"{type(value).__name__} is not an image, a pixel array, encoded bytes or a path.")
    encoded = io.BytesIO()
    value.save(encoded, "PNG" if value.mode in _PNG_MODES else "TIFF")  # Both keep every pixel.
    return {"bytes": encoded.getvalue(), "path": None}


def decode_image(stored: dict[str, Any], mode: str | None) -> Any:
    """Return the Pillow image in `stored`, turned as its EXIF data says."""
    pillow, operations = import_extra("PIL.Image", "image"), import_extra("PIL.ImageOps", "image")
    if stored["bytes"] is None:  # A dataset does not get to name files on the reader's machine.
        raise FileFormatError(
            f"Only the path {stored['path']!r} of this image is stored. To embed the files, cast the column to "
            "Image(decode=False) and map the paths to bytes, with features= naming it an Image."
        )
    pillow.init()
    formats = [name for name in pillow.ID if name != "EPS"]  # PostScript is a program, which Pillow would run.
    try:
        image = pillow.open(io.BytesIO(stored["bytes"]), formats=formats)
        image.load()
    except OSError as error:
        raise FileFormatError(f"The image {stored['path'] or 'in this row'} cannot be decoded: {error}") from error
    operations.exif_transpose(image, in_place=True)
    return image if mode in (None, image.mode) else image.convert(mode)
