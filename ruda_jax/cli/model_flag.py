"""`--model` and `--backbone`, for every verb that reads a model."""

from typing import TYPE_CHECKING

from absl import flags

if TYPE_CHECKING:
    from ruda_jax.models import Model


class ModelFlag:
    """Defines both. `without` ends the help's sentence about leaving `--model` out."""

    def __init__(self, without: str = "the bundled model is used") -> None:
        self.flag = flags.DEFINE_string(
            "model",
            None,
            "A saved model, a work folder, or a published model: ptgaze, l2cs or unigaze. "
            f"Without it, {without}.",
        )
        self._backbone = flags.DEFINE_string(
            "backbone", None, "For a model on a backbone of your own: the Python file, to be run."
        )

    @property
    def value(self) -> str | None:
        return self.flag.value

    def add_backbone(self) -> None:
        if self._backbone.value:
            from ruda_jax.models import backbones

            backbones.add_backbone_file(self._backbone.value)

    def load(self, precision: str = "auto") -> "Model":
        from ruda_jax import models

        self.add_backbone()
        return models.load(self.value, precision)
