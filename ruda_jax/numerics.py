"""Square roots and angles whose gradients stay finite at zero, and a fence against slow fusions.

Each of the former swaps in a harmless input: masking its output still lets NaN into the gradient.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata
from jax.typing import ArrayLike

# Smaller squares overflow float32 in the derivatives; as an angle this is 1e-9 radians.
_NEGLIGIBLE_SQUARE = 1e-18


def as_float(values: ArrayLike) -> Array:
    """Promotes to at least float32: bfloat16 cannot tell directions a degree apart."""
    values = jnp.asarray(values)
    return values.astype(jnp.promote_types(values.dtype, jnp.float32))


def safe_sqrt(x: Array) -> Array:
    """`sqrt(x)`, with a zero gradient at zero."""
    negligible = x < _NEGLIGIBLE_SQUARE
    return jnp.where(negligible, 0, jnp.sqrt(jnp.where(negligible, 1, x)))


def safe_arctan2(y: Array, x: Array) -> Array:
    """`arctan2(y, x)`, which is zero with a zero gradient at the origin."""
    origin = x * x + y * y < _NEGLIGIBLE_SQUARE
    return jnp.arctan2(jnp.where(origin, 0, y), jnp.where(origin, 1, x))


def unfused(function: Callable[..., Any], *arguments: Any) -> Any:
    """Stores a result. Fused with a pad or a reshape, a CPU loop works on one number at a time."""
    with set_xla_metadata(inlineable="false"):
        return jax.jit(function)(*arguments)
