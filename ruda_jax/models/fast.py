"""The ResNet's hot operations, in the forms that each kind of device runs fastest.

Every function equals its textbook form, which is what the `plain` platform gets.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array

from ruda_jax.models import cpu
from ruda_jax.numerics import unfused

# With fewer tiles, transforming the kernel costs more than Winograd's products save.
_WINOGRAD_MIN_TILES = 8
# Takes cuDNN's first repeatable algorithm for each convolution. By default XLA times them all,
# the naive ones too, which takes far longer than a whole adaptation.
_GPU_OPTIONS = {"xla_gpu_exclude_nondeterministic_ops": True, "xla_gpu_enable_triton_gemm": False}


@dataclasses.dataclass(frozen=True)
class Backend:
    """Where a backbone runs (`cpu`, `cpus`, `gpu`, `tpu` or `plain`), and in what type."""

    platform: str = "plain"
    dtype: Any = jnp.float32

    @classmethod
    def default(cls, precision: str = "auto", devices: int = 1) -> "Backend":
        """This process's kind of device. `auto` is bfloat16 on accelerators and float32 on CPU.

        Args:
          devices: how many share each batch. XLA cannot split the forms of `cpu` among several.
        """
        platform = jax.default_backend()
        if precision == "auto":
            precision = "float32" if platform == "cpu" else "bfloat16"
        return cls("cpus" if platform == "cpu" and devices > 1 else platform, jnp.dtype(precision))

    @property
    def precision(self) -> str | None:
        """For products, which accelerators would otherwise round even in float32."""
        return "highest" if self.dtype == jnp.float32 else None

    def jit(self, function: Callable[..., Any], **options: Any) -> Any:
        """`jax.jit`, with this platform's compiler options."""
        compiler_options = _GPU_OPTIONS if self.platform == "gpu" else None
        return jax.jit(function, compiler_options=compiler_options, **options)


def convolve(x: Array, kernel: Array, stride: int, backend: Backend) -> Array:
    """NHWC by HWIO, padded evenly as in PyTorch; `SAME` would shift the strided layers."""
    x, kernel = x.astype(backend.dtype), kernel.astype(backend.dtype)
    size, exact = len(kernel), x.dtype == jnp.float32
    if backend.platform == "cpu" and exact:
        if size == 1:
            return x[:, ::stride, ::stride] @ kernel[0, 0]
        if size == 3 and max(x.shape[1:3]) <= 2 * stride:
            return cpu.by_taps(x, kernel, stride)
        if (size, stride) == (3, 1) and cpu.tile_count(x) >= _WINOGRAD_MIN_TILES:
            return cpu.winograd(x, kernel)
        if size == 3:
            return cpu.direct(x, kernel, stride)
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(size // 2, size // 2)] * 2,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        precision=backend.precision,
    )


def convolve_and_pool(images: Array, kernel: Array, backend: Backend) -> tuple[Array, Array]:
    """The stem: a 7x7 convolution, then a 3x3 max-pool, both at stride 2.

    Three channels starve a matrix unit. So 4x4 blocks of pixels become 48 channels, and one 3x3
    convolution gives the 2x2 outputs of each block.

    Returns:
      The convolution's output as `[N, ..., C]`, its pixels in any order, and the pooled map.
    """
    count, height, width, channels = images.shape
    if backend.platform == "plain" or height % 4 or width % 4:
        full = convolve(images, kernel, 2, backend)
        if backend.platform == "gpu":  # max_pool's gradient may not compile with `_GPU_OPTIONS`.
            return full, cpu.with_gradient(_pool_forward, _pool_backward)(_in_blocks(full))
        return full, nn.max_pool(full, (3, 3), strides=(2, 2), padding=((1, 1), (1, 1)))
    blocks = images.astype(backend.dtype).reshape(count, height // 4, 4, width // 4, 4 * channels)
    blocks = blocks.swapaxes(2, 3).reshape(count, height // 4, width // 4, -1)
    shifted = [
        jnp.pad(kernel, ((1 + down, 4 - down), (1 + right, 4 - right), (0, 0), (0, 0)))
        for down, right in itertools.product((0, 2), repeat=2)
    ]
    block_kernel = jnp.concatenate(shifted, axis=-1).reshape(3, 4, 3, 4 * channels, -1)
    block_kernel = block_kernel.swapaxes(1, 2).reshape(3, 3, 16 * channels, -1)
    full = convolve(blocks, block_kernel, 1, backend).reshape(*blocks.shape[:3], 4, -1)
    if backend.platform == "cpu":
        full = cpu.with_own_gradient(full)
    pool = functools.partial(unfused, _pool_forward) if backend.platform == "cpu" else _pool_forward
    return full, cpu.with_gradient(pool, _pool_backward)(full)


def _in_blocks(x: Array) -> Array:
    """`[N, H, W, C]` as `_pool_forward` takes it, with odd sides padded."""
    count, height, width, channels = x.shape
    x = jnp.pad(x, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), constant_values=-jnp.inf)
    x = x.reshape(count, -1, 2, x.shape[2] // 2, 2, channels).swapaxes(2, 3)
    return x.reshape(*x.shape[:3], 4, channels)


def _pool_forward(blocks: Array) -> tuple[Array, Array]:
    """Max-pools a map that is stored as `[N, H, W, 4, C]` blocks of 2x2 pixels.

    Also returns which of its window's nine pixels won; the first, on a tie.
    """
    best, winner = jnp.array(-jnp.inf, blocks.dtype), jnp.int8(0)
    for place, (down, right) in enumerate(itertools.product((-1, 0, 1), repeat=2)):
        pixel = blocks[..., down % 2 * 2 + right % 2, :]
        pixel = _shift(pixel, int(down < 0), int(right < 0), fill=-jnp.inf)
        best, winner = jnp.maximum(best, pixel), jnp.where(pixel > best, jnp.int8(place), winner)
    return best, winner


def _pool_backward(winner: Array, gradient: Array) -> tuple[Array]:
    """Each pixel collects from the windows it won, which is far faster than scattering."""
    rows, columns = np.divmod(np.arange(4)[:, None], 2)
    total = jnp.zeros((), gradient.dtype)
    for down, right in itertools.product((0, 1), repeat=2):
        row, column = rows + 1 - 2 * down, columns + 1 - 2 * right
        place = np.where((row >= 0) & (column >= 0), 3 * row + column, -1).astype(np.int8)
        won = _shift(winner, -down, -right, fill=-2)[..., None, :] == place
        total += jnp.where(won, _shift(gradient, -down, -right, fill=0)[..., None, :], 0)
    return (total,)


def _shift(x: Array, down: int, right: int, fill: float) -> Array:
    padding = ((0, 0, 0), (down, -down, 0), (right, -right, 0), (0, 0, 0))
    return jax.lax.pad(x, jnp.array(fill, x.dtype), padding)


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Takes its gradient from the output, so that cuDNN can fuse it and never store the input."""
    return jnp.maximum(x, 0)


# XLA would rewrite `output > 0` as a test of the input.
relu.defjvps(lambda tangent, output, _: jnp.where(output != 0, tangent, 0))


@jax.custom_jvp
def add_bias(x: Array, bias: Array) -> Array:
    """Adds in the type of `x`, which cuDNN can fuse, but sums the bias's gradient in float32."""
    return x + bias.astype(x.dtype)


@add_bias.defjvp
def _add_bias_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    return add_bias(*primals), (tangents[0] + tangents[1]).astype(primals[0].dtype)
