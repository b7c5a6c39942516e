"""Each fast path against the textbook form, gradients included."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen as nn

from ruda_jax.models.fast import Backend, convolve, convolve_and_pool
from ruda_jax.models.layers import ConvNorm

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def reseeded():
    """So that a test's numbers do not depend on which ran before it."""
    RNG.bit_generator.state = np.random.default_rng(0).bit_generator.state


def normal(*shape):
    return RNG.standard_normal(shape, dtype=np.float32)


def textbook_convolution(x, kernel, stride):
    padding, layout = [(len(kernel) // 2,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, kernel, (stride, stride), padding, dimension_numbers=layout, precision="highest"
    )


def assert_same(ours, theirs, *inputs, tolerance=1e-4):
    """Both return `(output, auxiliary)`."""

    def run(function):
        output, pullback, auxiliary = jax.vjp(function, *inputs, has_aux=True)
        cotangent = jnp.cos(jnp.arange(output.size)).reshape(output.shape).astype(output.dtype)
        return jax.tree.leaves((output, auxiliary, pullback(cotangent)))

    for a, b in zip(*jax.jit(lambda: (run(ours), run(theirs)))(), strict=True):
        assert np.linalg.norm(np.float32(a) - b) <= tolerance * np.linalg.norm(b)


@pytest.mark.parametrize(
    ("shape", "size", "stride"),
    [
        ((3, 8, 8), 3, 1),
        ((2, 7, 13), 3, 1),
        ((9, 2, 2), 3, 1),
        ((3, 1, 2), 3, 1),
        ((3, 4, 3), 3, 2),
        ((3, 1, 2), 3, 2),
        ((1, 5, 3), 3, 1),
        ((2, 7, 10), 3, 2),
        ((2, 7, 10), 1, 2),
    ],
)
def test_cpu_convolutions(shape, size, stride):
    with jax.default_matmul_precision("highest"):
        assert_same(
            lambda x, kernel: (convolve(x, kernel, stride, Backend("cpu")), ()),
            lambda x, kernel: (textbook_convolution(x, kernel, stride), ()),
            normal(*shape, 5),
            normal(size, size, 5, 6),
        )


def layer_case(pool):
    size, stride = (7, 2) if pool else (3, 1)
    params = {"kernel": normal(size, size, 3, 6), "scale": normal(6), "bias": normal(6)}
    params["scale"][:2] = -1, 0.5
    stats = {"mean": normal(6), "var": 1 + normal(6) ** 2}
    return size, stride, params, stats


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize(
    ("pool", "backend", "tolerance"),
    [
        (True, Backend(jax.default_backend()), 1e-4),
        (True, Backend("gpu"), 1e-4),
        (False, Backend("gpu"), 1e-4),
        (False, Backend("gpu", jnp.bfloat16), 0.1),
    ],
)
def test_the_fused_layer(pool, backend, tolerance, train):
    size, stride, params, stats = layer_case(pool)
    layer = ConvNorm(6, size, stride, relu=True, pool=pool, train=train, backend=backend)

    def ours(params, x):
        y, new = layer.apply({"params": params, "batch_stats": stats}, x, mutable="batch_stats")
        return y, new["batch_stats"]["mean"]

    def textbook(params, x):
        y = textbook_convolution(x, params["kernel"], stride)
        y, new = nn.BatchNorm(not train, momentum=0.9).apply(
            {"params": params, "batch_stats": stats}, y, mutable="batch_stats"
        )
        y = nn.max_pool(nn.relu(y), (3, 3), (2, 2), ((1, 1), (1, 1))) if pool else nn.relu(y)
        return y, new["batch_stats"]["mean"]

    assert_same(ours, textbook, params, normal(3, 12, 16, 3), tolerance=tolerance)


def test_a_tie_in_the_pool_sends_its_gradient_to_one_pixel():
    """Turned images have black corners, where whole windows tie."""
    size, stride, params, stats = layer_case(pool=True)

    def through(backend):
        layer = ConvNorm(6, size, stride, pool=True, backend=backend)
        return lambda x: (layer.apply({"params": params, "batch_stats": stats}, x), ())

    assert_same(through(Backend("gpu")), through(Backend()), np.zeros((1, 16, 16, 3), np.float32))


def test_masked_images_leave_the_statistics_alone():
    size, stride, params, stats = layer_case(pool=True)
    layer = ConvNorm(6, size, stride, pool=True, train=True, backend=Backend("gpu"))

    def apply(params, x, mask):
        variables = {"params": params, "batch_stats": stats}
        y, new = layer.apply(variables, x, mask, mutable="batch_stats")
        return y[:3], new

    assert_same(
        lambda params, x: apply(params, x, np.arange(5) < 3),
        lambda params, x: apply(params, x[:3], None),
        params,
        normal(5, 8, 8, 3),
    )


def test_forward_mode_over_reverse_mode_equals_the_textbook_forms():
    """The stem, Winograd's tiles and a strided convolution, as a Hessian-vector product."""
    inputs = normal(2, 32, 32, 3), normal(7, 7, 3, 4), normal(3, 3, 4, 4)
    tangents = tuple(normal(*x.shape) for x in inputs)

    def derivatives(backend):
        def total(inputs):
            images, stem, kernel = inputs
            x = convolve(convolve_and_pool(images, stem, backend)[1], kernel, 1, backend)
            return jnp.mean(convolve(x, kernel, 2, backend) ** 2)

        return jax.tree.leaves(jax.jvp(jax.value_and_grad(total), (inputs,), (tangents,))[1])

    with jax.default_matmul_precision("highest"):
        ours, theirs = jax.jit(lambda: (derivatives(Backend("cpu")), derivatives(Backend())))()
    for a, b in zip(ours, theirs, strict=True):
        assert np.linalg.norm(a - b) <= 1e-4 * np.linalg.norm(b)
