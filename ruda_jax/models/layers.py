"""A convolution with its BatchNorm, kept as one layer so that the two can be fused."""

import math

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array

from ruda_jax.models import fast

MOMENTUM = 0.9
EPSILON = 1e-5


class ConvNorm(nn.Module):
    """PyTorch's `Conv2d` without bias, its `BatchNorm2d`, and if asked a ReLU and a max-pool.

    Attributes:
      train: normalise by the batch's statistics and update the running ones.
      pool: marks the stem, which is 7x7 at stride 2.
    """

    features: int
    size: int
    stride: int = 1
    relu: bool = False
    pool: bool = False
    train: bool = False
    backend: fast.Backend = fast.Backend()

    @nn.compact
    def __call__(self, x: Array, mask: Array | None = None) -> Array:
        """`x` is NHWC. Images whose `[N]` mask is false stay out of the batch's statistics."""
        shape = (self.size, self.size, x.shape[-1], self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        scale = self.param("scale", nn.initializers.ones, (self.features,))
        bias = self.param("bias", nn.initializers.zeros, (self.features,))
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, self.features)
        running_var = self.variable("batch_stats", "var", jnp.ones, self.features)

        if not self.train:  # Frozen statistics fold into the kernel, which saves a pass.
            gain = scale * jax.lax.rsqrt(running_var.value + EPSILON)
            _, y = self._convolve(x, kernel * gain)
            y = fast.add_bias(y, bias - running_mean.value * gain)
            return fast.relu(y) if self.relu else y

        # Pooling first leaves a quarter of the pixels to normalise. It commutes with a positive
        # gain, so the sign of the scale moves into the kernel.
        sign = jnp.where(scale < 0, -1.0, 1.0) if self.pool else 1.0
        unpooled, y = self._convolve(x, kernel * sign)
        mean, var, count = _moments(unpooled, mask)
        unbiased_var = var * count / jnp.maximum(count - 1, 1)
        running_mean.value = MOMENTUM * running_mean.value + (1 - MOMENTUM) * mean * sign
        running_var.value = MOMENTUM * running_var.value + (1 - MOMENTUM) * unbiased_var
        gain = scale * sign * jax.lax.rsqrt(var + EPSILON)
        y = (y * gain + (bias - mean * gain)).astype(y.dtype)
        return nn.relu(y) if self.relu else y

    def _convolve(self, x: Array, kernel: Array) -> tuple[Array, Array]:
        """The output before and after any pooling."""
        if self.pool:
            return fast.convolve_and_pool(x, kernel, self.backend)
        y = fast.convolve(x, kernel, self.stride, self.backend)
        return y, y


def _moments(x: Array, mask: Array | None) -> tuple[Array, Array, Array | float]:
    """Each channel's float32 mean and variance, in one pass, and how many pixels they cover."""
    x, axes = x.astype(jnp.float32), tuple(range(x.ndim - 1))
    count = float(math.prod(x.shape[1:-1])) * (len(x) if mask is None else mask.sum())
    if mask is not None:
        x = jnp.where(jnp.expand_dims(mask, range(1, x.ndim)), x, 0)
    mean = x.sum(axes) / count
    return mean, jnp.maximum((x * x).sum(axes) / count - mean**2, 0), count
