"""`ruda_jax.rat` and `ruda_jax.cgda` on networks that are not ours."""

import asyncio
import pathlib
import re
import runpy
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import tiny
from flax import linen as nn
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from test_recipe import dots, read_dots

import ruda_jax

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(256, size=(6, 8, 8, 3), dtype=np.uint8)
GAZE = np.float32(RNG.uniform(-0.4, 0.4, (6, 2)))
PARAMS = {"w": np.float32(RNG.normal(0, 0.02, (192, 2))), "b": np.float32([0.1, -0.1])}


def linear(params, images):
    assert images.dtype == np.float32
    return (images.reshape(len(images), -1) / 255 - 0.5) @ params["w"] + params["b"]


class Normed(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        x = nn.BatchNorm(not train, momentum=0.5)(images / 255)
        return nn.Dense(2)(nn.tanh(nn.Dense(8)(x.reshape(len(x), -1)))) / 4


def normed(params, batch_stats, images, train):
    variables = {"params": params, "batch_stats": batch_stats}
    gaze, updated = Normed().apply(variables, images, train, mutable="batch_stats")
    return gaze, updated["batch_stats"]


def test_a_step_with_no_views_is_gradient_descent_on_l1():
    init, step = ruda_jax.rat(linear, optax.sgd(0.1), views=0)
    start = init(PARAMS)
    state, metrics = step(start, IMAGES, GAZE)
    residuals = linear(PARAMS, np.float32(IMAGES)) - GAZE
    assert metrics["loss"] == pytest.approx(np.abs(residuals).mean(), abs=1e-6)
    expected = PARAMS["b"] - 0.1 * np.sign(residuals).mean(axis=0) / 2
    np.testing.assert_allclose(state.params["b"], expected, atol=1e-6)
    np.testing.assert_array_equal(start.teacher["b"], PARAMS["b"])


def test_the_optimiser_sees_the_users_tree_and_the_teacher_follows():
    frozen = optax.partition({0: optax.sgd(0.1), 1: optax.set_to_zero()}, {"w": 0, "b": 1})
    init, step = ruda_jax.cgda(linear, frozen, views=3, ema=0.75)
    state, _ = jax.jit(step, donate_argnums=0)(init(PARAMS), IMAGES)
    np.testing.assert_array_equal(state.params["b"], PARAMS["b"])
    assert np.abs(state.params["w"] - PARAMS["w"]).max() > 1e-4
    expected = 0.75 * PARAMS["w"] + 0.25 * state.params["w"]
    np.testing.assert_allclose(state.teacher["w"], expected, atol=1e-7)


def test_adaptation_removes_a_bias_that_is_fixed_in_the_image():
    def error(bias):
        return ruda_jax.angular_error(read_dots(dots(GAZE)).gaze + bias, GAZE).mean()

    def apply(bias, images):
        return read_dots(images).gaze + bias

    init, step = ruda_jax.cgda(apply, optax.adam(5e-3), views=8)
    state = init(np.float32([0.1, -0.1]))
    assert error(state.params) > 7
    for _ in range(60):
        state, _ = step(state, dots(GAZE))
    assert error(state.params) < 2


def test_an_nnx_batch_norm_is_updated_and_the_callers_is_left_alone():
    nnx = pytest.importorskip("flax.nnx", exc_type=ImportError)
    layer = nnx.BatchNorm(3, momentum=0.5, rngs=nnx.Rngs(0))
    graph, params, statistics = nnx.split(layer, nnx.Param, nnx.BatchStat)

    def apply(params, batch_stats, images, train):
        layer = nnx.merge(graph, params, batch_stats)
        gaze = layer(images, use_running_average=not train).mean(axis=(1, 2))[:, :2]
        return gaze, nnx.state(layer, nnx.BatchStat)

    init, step = ruda_jax.rat(apply, optax.sgd(0.1), views=0, has_batch_stats=True)
    state, _ = step(init(params, batch_stats=statistics), IMAGES, GAZE)
    np.testing.assert_allclose(state.batch_stats["mean"][...], IMAGES.mean((0, 1, 2)) / 2, 1e-5)
    assert not layer.mean[...].any()


def under_meshes():
    """18 and 30 views, which do not divide among the devices, with BatchNorm."""
    variables = jax.device_get(jax.jit(lambda: Normed().init(jax.random.key(0), IMAGES, False))())

    def run(place, **options):
        options |= {"has_batch_stats": True, "mirror": tiny.LONG}
        init, step = ruda_jax.rat(normed, optax.sgd(0.1), 2, **options)
        params = jax.tree.map(lambda x: place(x, P()), variables["params"])
        params["Dense_0"]["kernel"] = place(params["Dense_0"]["kernel"], P(None, "model"))
        images, gaze = place(IMAGES, P("data")), place(GAZE, P("data"))
        trained, _ = step(init(params, batch_stats=variables["batch_stats"]), images, gaze)
        init, step = ruda_jax.cgda(normed, optax.sgd(0.1), 5, **options)
        state, _ = step(init(trained.params, batch_stats=trained.batch_stats), images)
        jax.tree.map(np.testing.assert_array_equal, state.batch_stats, trained.batch_stats)
        return state

    alone = run(lambda x, _: x)
    mean = alone.batch_stats["BatchNorm_0"]["mean"]
    assert 0.15 < mean.min() < mean.max() < 0.25  # Half of the way to grey, with black corners.
    for kind in [AxisType.Explicit, AxisType.Auto][: 1 + tiny.LONG]:
        mesh = jax.make_mesh((2, 2), ("data", "model"), axis_types=(kind, kind))

        def place(x, spec, mesh=mesh):
            return jax.device_put(x, NamedSharding(mesh, spec))

        states = [run(place, data_axis=("data", "model"))]
        if tiny.LONG:
            with jax.set_mesh(mesh):
                states += [run(place), run(lambda x, _: x)]
        assert states[0].params["Dense_0"]["kernel"].sharding.spec == P(None, "model")
        for state in states:
            jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), state, alone)


def test_a_users_mesh_changes_nothing(tmp_path):
    process = tiny.Process(tmp_path, under_meshes, devices=4)
    assert process.wait() == 0, process.stderr


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="views must be at least 1"):
        ruda_jax.cgda(linear, optax.sgd(0.1), views=0)
    init, step = ruda_jax.rat(lambda params, images: jnp.zeros((len(images), 3)), optax.sgd(0.1))
    with pytest.raises(ValueError, match="go together"):
        init(PARAMS, batch_stats={})
    for images, gaze, message in [
        (IMAGES.transpose(0, 3, 1, 2), GAZE, r"\[B, S, S, 3\]"),
        (IMAGES, GAZE[:2], r"gaze must have shape \(6, 2\)"),
        (IMAGES, GAZE, r"apply must give gaze of shape \(36, 2\)"),
    ]:
        with pytest.raises(ValueError, match=message):
            step(init(PARAMS), images, gaze)


def test_mirroring_is_public():
    where = np.arange(6) % 2 == 1
    expected = np.stack([x[:, ::-1] if flip else x for x, flip in zip(IMAGES, where, strict=True)])
    np.testing.assert_array_equal(ruda_jax.mirror_images(IMAGES, where), expected)
    np.testing.assert_array_equal(ruda_jax.mirror_gaze(GAZE), GAZE * [-1, 1])


def test_the_steps_load_none_of_the_verbs_libraries():
    code = "import sys, ruda_jax; ruda_jax.rat; print(ruda_jax.__version__, *sys.modules)"
    version, *modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert version[0].isdigit() and "optax" in modules
    assert not {"flax", "cv2", "grain", "orbax", "ruda_jax.models"} & set(modules)


def test_the_example_learns_and_resumes_inside_an_event_loop(tmp_path):
    """A notebook's cells run inside one."""
    pytest.importorskip("flax.nnx", exc_type=ImportError)  # Flax 0.12.12's fails on JAX 0.12.2.
    process = tiny.Process(tmp_path, run_example, tmp_path / "unbroken")
    assert process.wait() == 0, process.stderr
    error, *spreads = map(float, re.findall(r"([\d.]+) degrees", process.stdout))
    assert error < 10 and spreads[3] < spreads[0]


def run_example(folder):
    async def cell():
        return runpy.run_path(str(pathlib.Path(__file__).parents[1] / "examples/nnx_with_orbax.py"))

    example = asyncio.run(cell())
    unbroken = example["adapt"](folder, 40).params
    jax.tree.map(np.testing.assert_array_equal, example["nnx"].state(example["model"]), unbroken)
