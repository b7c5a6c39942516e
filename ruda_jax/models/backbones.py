"""What turns pixels into features: a ResNet, a ViT, or a Flax module of the user's.

A backbone is a function `backbone(width, backend)` that gives a Linen module, which is called as
`module(images, train=..., mask=...)`:

- `images` are standardised float32 `[N, H, W, 3]`, and `backend.dtype` is the type to compute in.
- `mask` is None, or `[N]` and false for the padding rows that BatchNorm should leave out.
- It returns `[N, ..., features]`. `Network` averages over the middle axes, and adds the head.
"""

import functools
import os
import pathlib
import runpy
from collections.abc import Callable
from typing import Any

from flax import linen as nn
from jax import Array

from ruda_jax.errors import UserError
from ruda_jax.models import vit
from ruda_jax.models.fast import Backend
from ruda_jax.models.resnet import RESNETS, ResNet

Backbone = Callable[[int, Backend], nn.Module]

# Only the user adds to it. A saved model holds a name, and never a path or code.
_added: dict[str, Backbone] = {}


def add_backbone(name: str, backbone: Backbone) -> None:
    """Makes `name` an architecture of this process, for new models and saved ones."""
    if name in RESNETS or vit.design(name):
        raise UserError(f"{name!r} is a built-in architecture. Give your backbone another name.")
    _added[name] = functools.partial(_Own, backbone)


def add_backbone_file(path: str | os.PathLike[str]) -> str:
    """Runs a Python file, adds its `backbone` under the file's stem, and returns that name."""
    path = pathlib.Path(path).expanduser()
    if path.suffix != ".py" or not path.is_file():
        raise UserError(f"the backbone {path} is not a Python file.")
    try:
        names = runpy.run_path(str(path))
    except Exception as error:  # The user's own code may raise anything.
        raise UserError(f"the backbone {path} raised {type(error).__name__}: {error}") from None
    if not callable(names.get("backbone")):
        raise UserError(f"{path} must define `backbone(width, backend)`, giving a Flax module.")
    add_backbone(path.stem, names["backbone"])
    return path.stem


def find(name: str) -> Backbone:
    """The same object for the same name, until that name is added again."""
    if name in RESNETS or vit.design(name):
        return _built_in(name)
    if name not in _added:
        raise UserError(
            f"architecture {name!r} is none of {', '.join([*RESNETS, *vit.VITS])} and "
            "vit_BLOCKS_HEADS_PATCH. For a backbone of your own, pass the file of "
            "that name as --backbone=NAME.py, or call `models.add_backbone`"
        )
    return _added[name]


@functools.cache
def _built_in(name: str) -> Backbone:
    return functools.partial(ResNet if name in RESNETS else vit.ViT, name)


class _Own(nn.Module):
    """Keeps a user's variables under `backbone`, so that their names never meet the head's."""

    build: Backbone
    width: int
    backend: Backend

    def setup(self) -> None:
        self.backbone = self.build(self.width, self.backend)

    def __call__(self, images: Array, **options: Any) -> Array:
        return self.backbone(images, **options)
