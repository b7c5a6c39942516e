"""A folder of participants: a result for each recording, and one report of how good they are."""

from ruda_jax.study.quality import Limits
from ruda_jax.study.running import run

__all__ = ["Limits", "run"]
