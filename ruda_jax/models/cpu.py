"""3x3 convolutions as matrix products, which XLA runs far faster on CPU than their gradients.

Arrays are NHWC, kernels are `[3, 3, C, O]`, and the padding is one pixel.
"""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ruda_jax.numerics import unfused

_TILE = 4


def _evaluation(terms: int) -> np.ndarray:
    """Evaluates a polynomial with that many terms at five small points and at infinity."""
    return np.vstack([np.vander([0, 1, -1, 2, -2], terms, increasing=True), np.eye(terms)[-1]])


# Correlation is the transpose of polynomial multiplication: evaluate, multiply, interpolate.
_KERNEL, _INPUT, _OUTPUT = (
    np.kron(matrix, matrix).astype(np.float32)
    for matrix in (_evaluation(3), np.linalg.inv(_evaluation(_TILE + 2)).T, _evaluation(_TILE).T)
)


def with_gradient(
    forward: Callable[..., tuple[Array, Any]], backward: Callable[[Any, Array], tuple[Array, ...]]
) -> Callable[..., Array]:
    """As `jax.custom_vjp`, but forward mode works too.

    The tangent is the transpose of `backward`, and reverse mode transposes that back again.
    """
    function = jax.custom_jvp(lambda *arguments: forward(*arguments)[0])

    @function.defjvp
    def _(arguments: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
        output, saved = forward(*arguments)
        transposed = jax.linear_transpose(lambda gradient: backward(saved, gradient), output)
        return output, transposed(tangents)[0]

    return function


def tile_count(x: Array) -> int:
    """How many rows the matrix products of `winograd` have."""
    return len(x) * -(-x.shape[1] // _TILE) * -(-x.shape[2] // _TILE)


def winograd(x: Array, kernel: Array) -> Array:
    """Stride 1 by F(4x4, 3x3) of Lavin and Gray (2016), with a quarter of the multiplications."""
    return with_gradient(_winograd_forward, _winograd_backward)(x, kernel)


def _winograd_forward(x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    inputs = _transform(_INPUT, _patches(x, _TILE, margin=1))
    weights = _transform(_KERNEL, kernel.reshape(9, *kernel.shape[2:]))
    return _join(_transform(_OUTPUT, inputs @ weights), x.shape), (inputs, kernel)


def _winograd_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    inputs, kernel = saved
    outputs = _transform(_OUTPUT.T, _patches(gradient, _TILE, margin=0))
    kernel_gradient = _transform(_KERNEL.T, jnp.einsum("ptc,pto->pco", inputs, outputs))
    input_gradient = _winograd_forward(gradient, kernel[::-1, ::-1].swapaxes(2, 3))[0]
    return input_gradient, kernel_gradient.reshape(kernel.shape)


def direct(x: Array, kernel: Array, stride: int) -> Array:
    """One matrix product over each output's 3x3 patch, at any stride."""
    forward = functools.partial(_direct_forward, stride)
    return with_gradient(forward, functools.partial(_direct_backward, stride))(x, kernel)


def _direct_forward(stride: int, x: Array, kernel: Array) -> tuple[Array, tuple[Array, ...]]:
    patches = _gather(x, stride, side=3, margin=1, patch_first=True)
    patches = patches.reshape(len(x), -(-x.shape[1] // stride), -(-x.shape[2] // stride), -1)
    return patches @ kernel.reshape(-1, kernel.shape[-1]), (x, patches, kernel)


def _direct_backward(stride: int, saved: tuple[Array, ...], gradient: Array) -> tuple[Array, Array]:
    x, patches, kernel = saved
    kernel_gradient = jnp.einsum("nhwo,nhwp->op", gradient, patches).T

    def native(x: Array) -> Array:
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), ((1, 1), (1, 1)), dimension_numbers=layout
        )

    (input_gradient,) = jax.linear_transpose(native, x)(gradient)
    return input_gradient, kernel_gradient.reshape(kernel.shape)


def by_taps(x: Array, kernel: Array, stride: int) -> Array:
    """One product for each of the kernel's taps, without the padding that fills a tiny map."""
    weights = jnp.unstack(kernel.reshape(9, *kernel.shape[2:]))
    taps = itertools.product(*(_taps(size, stride) for size in x.shape[1:3]))
    return sum(
        jnp.pad(x[:, rows, columns] @ weight, ((0, 0), vertical, horizontal, (0, 0)))
        for weight, ((rows, vertical), (columns, horizontal)) in zip(weights, taps, strict=True)
    )  # type: ignore[return-value]


def _taps(size: int, stride: int) -> Iterator[tuple[slice, tuple[int, int]]]:
    """Along one axis: the pixels that each tap reads, and the outputs it misses at each end."""
    for offset in (-1, 0, 1):
        read = range(offset, size + offset, stride)
        before, after = int(read[0] < 0), int(read[-1] >= size)
        yield slice(offset + before * stride, read[-1] + 1, stride), (before, after)


@jax.custom_jvp
def with_own_gradient(x: Array) -> Array:
    """The identity, with its gradient stored before anything reshapes it."""
    return x


with_own_gradient.defjvps(lambda tangent, *_: unfused(lambda x: x, tangent))


def _transform(matrix: np.ndarray, x: Array) -> Array:
    return (matrix @ x.reshape(len(x), -1)).reshape(len(matrix), *x.shape[1:])


def _patches(x: Array, stride: int, margin: int) -> Array:
    return _gather(x, stride, stride + 2 * margin, margin, patch_first=False)


def _gather(x: Array, stride: int, side: int, margin: int, patch_first: bool) -> Array:
    """Cuts out square patches as `[side * side, patches, C]`, or with those two axes swapped."""
    count, height, width, channels = x.shape
    tops, lefts = np.arange(0, height, stride), np.arange(0, width, stride)
    rows, columns = int(tops[-1]) + side, int(lefts[-1]) + side
    padding = [(margin, rows - height - margin, 0), (margin, columns - width - margin, 0)]
    pixels = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, 0, 0), *padding, (0, 0, 0)])
    within = (np.arange(side)[:, None] * columns + np.arange(side)).ravel()
    corners = ((jnp.arange(count)[:, None, None] * rows + tops[:, None]) * columns + lefts).ravel()
    index = corners[:, None] + within if patch_first else within[:, None] + corners
    return unfused(_take, pixels.reshape(-1, channels), index)


def _take(rows: Array, index: Array) -> Array:
    return rows.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _join(tiles: Array, shape: tuple[int, ...]) -> Array:
    count, height, width = shape[:3]
    down, across = -(-height // _TILE), -(-width // _TILE)
    tiles = tiles.reshape(_TILE, _TILE, count, down, across, -1).transpose(2, 3, 0, 4, 1, 5)
    return tiles.reshape(count, down * _TILE, across * _TILE, -1)[:, :height, :width]
