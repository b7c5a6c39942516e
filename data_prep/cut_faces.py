"""A folder of faces that are already cut, without labels. A face's folder names its subject."""

import pathlib

from ruda_jax.crop import CROPS
from ruda_jax.data import Source
from ruda_jax.data.source import DEFAULT_SPLIT
from ruda_jax.data_prep import listed
from ruda_jax.errors import UserError
from ruda_jax.io import files, photos


def source(input: pathlib.Path, *, size: int | None = None, crop: str = "unknown") -> Source:
    """`size` is by default that of the images, and `crop` a key of `crop.CROPS`."""
    paths = files.walk(input) if input.is_dir() else []
    paths = [path for path in paths if photos.SUFFIX.match(path.suffix)]
    if not paths:
        raise UserError(f"{input} is not a folder of pictures, such as .jpg or .png files.")
    names = [path.relative_to(input) for path in paths]
    faces = [
        listed.Face(input.absolute(), name.as_posix(), "/".join(name.parts[:-1]) or "unknown", None)
        for name in names
    ]
    units = listed.units({DEFAULT_SPLIT: faces})
    size = size or listed.own_size(faces)
    return Source(units, size, CROPS[crop], {"format": "faces"}, inputs=paths)
