"""The Flax ResNets, and gaze models as they are saved and used."""

from ruda_jax.models.exporting import export_onnx
from ruda_jax.models.fast import Backend
from ruda_jax.models.importing import import_weights
from ruda_jax.models.model import Model, Network
from ruda_jax.models.resnet import ResNet
from ruda_jax.models.storage import load, save

__all__ = ["Backend", "Model", "Network", "ResNet", "export_onnx", "import_weights", "load", "save"]
