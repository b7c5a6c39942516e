"""Spreading a Python program's `train`, `adapt` and `evaluate` over several hosts."""

from ruda_jax.runtime.hosts import joined as joined
