"""What the default recipe and the paper's ablations add to the method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal
import tiny

import ruda_jax as ruda
from ruda_jax import configs, data, models
from ruda_jax.adaptation import preparation
from ruda_jax.augmentation import degrade
from ruda_jax.io.resize import resize_face
from ruda_jax.models.network import Cues
from ruda_jax.training import methods, objectives
from ruda_jax.training.statistics import refresh_statistics
from ruda_jax.training.step import Context, Output
from ruda_jax.training.views import Views, predict_views

RNG = np.random.default_rng(0)
GAZES = np.float32([[0.4, 0.1], [-0.2, -0.3]])
GRID = np.stack(np.meshgrid(np.arange(48), np.arange(48)), axis=-1) - 23.5


def dots(gazes):
    """Images of a dot at the tip of each gaze."""
    tips = -24 * np.stack([np.cos(gazes[:, 1]) * np.sin(gazes[:, 0]), np.sin(gazes[:, 1])], -1)
    brightness = 255 * np.exp(-np.sum((GRID - tips[:, None, None]) ** 2, axis=-1) / 12)
    return np.repeat(brightness[..., None], 3, axis=-1).round().astype(np.uint8)


def read_dots(images, thetas=None, train=False):
    """A perfect estimator."""
    views = images if thetas is None else ruda.rotate_images(images, thetas)
    weights = views[..., :1].astype(float) ** 3
    tip = jnp.sum(weights * GRID, (-3, -2)) / jnp.sum(weights, (-3, -2)) / 24
    depth = -jnp.sqrt(1 - jnp.sum(tip**2, axis=-1, keepdims=True))
    return Output(ruda.vector_to_angles(jnp.concatenate([tip, depth], axis=-1)), None, None)


def views_of_dots(**settings):
    views, seen = Views(6, 90, **settings), []

    def estimator(images, *arguments, **options):
        seen.append(images)
        return read_dots(images, *arguments, **options)

    def run():
        key = jax.random.key(0)
        return predict_views(estimator, dots(GAZES), key, views, with_original=True), seen[0]

    return jax.jit(run)()


@pytest.mark.parametrize("mirror", [False, True])
def test_a_perfect_estimator_agrees_over_all_views(mirror):
    (gaze, thetas, _), shown = views_of_dots(mirror=mirror)
    assert not thetas[:, 0].any() and 1 < np.abs(thetas).max() <= np.pi / 2
    assert ruda.angular_error(ruda.rotate_back(gaze, thetas), GAZES[:, None]).max() < 0.3
    if mirror:
        np.testing.assert_array_equal(shown[1], dots(GAZES)[0, :, ::-1])


@pytest.mark.parametrize("consistency", ["geometry", "noise"])
def test_table_6_changes_the_views_and_turns_nothing(consistency):
    (_, thetas, _), shown = views_of_dots(consistency=consistency)
    changes = np.abs(np.reshape(shown, (2, 7, -1)) - dots(GAZES).reshape(2, 1, -1)).max(axis=-1)
    assert not thetas.any() and not changes[:, 0].any() and changes[:, 1:].min() > 5


def test_table_3_losses_compare_in_the_turned_frame():
    """At 90 degrees `[0.3, 0.1]` becomes `[-0.104642, 0.298455]`."""
    arguments = np.zeros((1, 1, 2)), np.full((1, 1), np.pi / 2), np.array([[0.3, 0.1]])
    turned = np.array([0.104642, 0.298455])
    for name, power in ("l1", 1), ("l2", 2):
        loss = jax.jit(objectives.VIEW_LOSSES[name])(*arguments)
        np.testing.assert_allclose(loss, np.mean(turned**power), atol=1e-5)


def test_degradation_changes_its_share_and_keeps_the_face():
    face = data.open_dataset(tiny.FACES)[0]["image"]
    run, faces = jax.jit(degrade), np.stack([face] * 200)
    np.testing.assert_array_equal(run(jax.random.key(0), faces, 0.0), faces)
    degraded = np.asarray(run(jax.random.key(0), faces, 0.3))
    assert 40 < (degraded != face).any(axis=(1, 2, 3)).sum() < 80
    likeness = np.corrcoef(degraded.mean(axis=-1).reshape(200, -1), face.mean(axis=-1).ravel())[-1]
    assert degraded.dtype == np.uint8 and np.percentile(likeness, 10) > 0.5


def test_refresh_blends_in_the_first_layers_statistics():
    model, faces = models.load(tiny.MODEL, "float32"), data.open_dataset(tiny.FACES).select([0])
    settings = configs.load("paper").adapt
    settings.update(refresh=0.25, max_angle_deg=0.0)
    old = model.variables["batch_stats"]
    new = refresh_statistics(model, faces, settings).variables["batch_stats"]

    face = np.pad(resize_face(faces[0]["image"], 16) / 255, ((3, 3), (3, 3), (0, 0)))
    kernels = np.moveaxis(model.variables["params"]["stem"]["kernel"], -1, 0)
    mean = [scipy.signal.correlate(face, kernel, "valid")[::2, ::2].mean() for kernel in kernels]
    expected = 0.75 * old["stem"]["mean"] + 0.25 * np.array(mean)
    np.testing.assert_allclose(new["stem"]["mean"], expected, atol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, new["layer2_0"], old["layer2_0"])


@pytest.mark.parametrize("saturation", preparation.FILTERS.values())
def test_a_built_in_filter_equals_filtering_the_image(saturation):
    network = models.Network("resnet8", 4, 32)
    variables = network.init(0)
    model = models.Model(network, variables)

    def stem(model, image):
        kernel = model.variables["params"]["stem"]["kernel"]
        windows = np.lib.stride_tricks.sliding_window_view(image, (7, 7), (0, 1))
        standardised = (windows.transpose(0, 1, 3, 4, 2) - network.mean) / network.std
        response = np.tensordot(standardised, kernel, 3)
        return (response - model.variables["batch_stats"]["stem"]["mean"])[8:-8, 8:-8]

    image = RNG.random((32, 32, 3))
    grey = image.mean(axis=-1, keepdims=True)
    seen = grey + saturation * (image - grey)
    effect = np.linalg.norm(stem(model, seen) - stem(model, image))
    miss = np.linalg.norm(
        stem(preparation.desaturated(model, saturation), image) - stem(model, seen)
    )
    assert miss < 1e-5 * effect


def test_the_jittered_student_is_taught_by_the_face_as_it_is():
    """Moving the dot changes what a reader of dots says, so its loss is the size of the jitter."""
    shown = []

    def teacher(images, thetas, train):
        shown.append((images, thetas))
        return read_dots(images, thetas)

    def student(images, thetas, train):
        return read_dots(images, thetas)

    method, faces = methods.jitter(configs.load("default").adapt, 1), dots(np.tile(GAZES, (20, 1)))
    context = Context(student, teacher, None, jax.random.key(0), 0)
    loss = method.loss(context, {"target": {"image": faces}})
    ((images, thetas),) = shown
    np.testing.assert_array_equal(images[::2], faces)
    np.testing.assert_array_equal(images[1::2], faces[:, :, ::-1])
    # Shifts are uniform within 3% of 48 px, and 24 px are about a radian.
    assert not thetas.any() and loss.value == pytest.approx(0.03 * 48 / 2 / 24, rel=0.25)


def test_augmented_changes_labels_and_cues_with_the_face():
    """The dot is the gaze and the head's pose, and the eye on its side is the more open."""

    def estimator(images, thetas, train):
        gaze = read_dots(images, thetas).gaze
        on_left = read_dots(images[:, None]).gaze[..., :1] > 0
        opening = jnp.where(on_left, jnp.array([0.4, 0.1]), jnp.array([0.1, 0.4]))
        return Output(gaze, cues=Cues(gaze, opening + 0.2))

    gazes = np.tile(GAZES, (8, 1))
    opening = np.tile(np.float32([[0.4, 0.1], [0.1, 0.4]]), (8, 1))
    batch = {"image": dots(gazes), "gaze": gazes, "head_pose": gazes, "eye_opening": opening}
    method = methods.augmented(tiny.config(train__mirror=True).train, 1)
    context = Context(estimator, None, None, jax.random.key(0), 0)
    loss = jax.jit(lambda: method.loss(context, {"source": batch}))()
    assert loss.metrics["error_deg"] < 0.3
    assert loss.value == pytest.approx(0.25 * 0.2, abs=5e-3)
