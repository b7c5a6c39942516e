"""Backbones, and gaze models as they are made, saved and used."""

from ruda_jax.models.backbones import add_backbone
from ruda_jax.models.exporting import export_onnx
from ruda_jax.models.fast import Backend
from ruda_jax.models.importing import import_weights
from ruda_jax.models.loading import load
from ruda_jax.models.model import Model
from ruda_jax.models.network import Cues, Network, Reading, Variables
from ruda_jax.models.pretrained import new
from ruda_jax.models.storage import save

__all__ = [
    "Backend",
    "Cues",
    "Model",
    "Network",
    "Reading",
    "Variables",
    "add_backbone",
    "export_onnx",
    "import_weights",
    "load",
    "new",
    "save",
]
