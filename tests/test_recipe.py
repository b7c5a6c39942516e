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
from ruda_jax.adaptation.evidence import Behaviour, Evidence
from ruda_jax.adaptation.guard import within_trained_angles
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


@pytest.mark.parametrize(
    ("scale", "fall", "noise", "taken"),
    [
        (1, 0.1, 0.1, True),
        (1, 0.1, 1.0, False),  # Within the noise.
        (0.8, 0.5, 0.1, False),  # No more than shrinking gives.
        (2, -0.1, 0.1, False),  # A wider range earns nothing.
        (0, 3, 0, False),
        (0.01, 2.99, 0, False),
    ],
)
def test_a_filter_must_surely_lower_the_spread(scale, fall, noise, taken):
    gaze, spread = RNG.normal(0, 0.2, (100, 2)), np.full(100, 3.0)
    after = Behaviour(scale * gaze, spread - fall + noise * np.resize([1, -1], 100))
    assert (preparation.sure_gain(Behaviour(gaze, spread), after) > 0) == taken


@pytest.mark.parametrize(
    ("spreads", "name"), [((3, 4, 3), None), ((5, 4, 3), "grey"), ((5, 3, 4), "half the colour")]
)
def test_the_best_filter_is_kept_and_recorded(spreads, name, monkeypatch):
    start, gaze = models.load(tiny.MODEL), RNG.normal(0, 0.2, (50, 2))
    behaviours = (Behaviour(gaze, np.full(50, spread)) for spread in spreads)
    monkeypatch.setattr(preparation, "observe", lambda *_: next(behaviours))
    model = preparation.prepare(start, data.open_dataset(tiny.FACES), Views(4, 10), 0.0, True)
    assert model.history[-1] == {"action": "prepare", "refresh": 0, "filter": name}
    expected = preparation.desaturated(start, preparation.FILTERS[name]) if name else start
    jax.tree.map(np.testing.assert_array_equal, model.variables, expected.variables)


@pytest.mark.parametrize(
    ("scale", "spread", "harm"), [(0.95, 2, None), (0.6, 1, "shrank to 60%"), (1, 4, "agree less")]
)
def test_evidence_of_harm(scale, spread, harm):
    gaze = RNG.normal(0, 0.2, (50, 2))
    before, after = Behaviour(gaze, np.full(50, 3)), Behaviour(scale * gaze, np.full(50, spread))
    verdict = Evidence(before, after).harm()
    assert harm in verdict if harm else verdict is None


def test_a_large_bias_does_not_hide_a_collapse():
    gaze = RNG.normal(0, 0.05, (50, 2))
    evidence = Evidence(Behaviour(gaze, np.full(50, 20)), Behaviour(gaze / 2, np.ones(50)))
    assert "shrank to 50%" in evidence.harm()


@pytest.mark.parametrize(
    ("history", "limit"),
    [
        ([{"action": "import"}], 0),
        ([{"action": "import"}, {"action": "adapt", "max_angle_deg": 90}], 0),
        ([{"action": "train", "max_angle_deg": 90, "consistency": "noise"}], 0),
        ([{"action": "import"}, {"action": "train", "max_angle_deg": 40}], 40),
        ([{"action": "train", "max_angle_deg": 180}], 90),
    ],
)
def test_faces_turn_no_further_than_in_training(history, limit):
    config, model = configs.load("paper"), models.Model(models.Network(), {}, history=history)
    assert within_trained_angles(config, model).adapt.max_angle_deg == 90
    config.adapt.guard = True
    assert within_trained_angles(config, model).adapt.max_angle_deg == limit
    assert config.adapt.max_angle_deg == 90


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
