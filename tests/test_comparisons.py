"""Table 2's methods: each loss against NumPy, and the mechanism that each is meant to have.

A two-layer network stands in for the ResNet, so that the real step compiles in a moment.
"""

import functools
import pathlib
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
import tiny

from ruda_jax import models, training
from ruda_jax.errors import UserError
from ruda_jax.experiments import comparisons
from ruda_jax.experiments.comparisons import adversary
from ruda_jax.models import Backend
from ruda_jax.runtime import sharding
from ruda_jax.training import compiled, step

FEATURES, BATCH = 24, 8
DOCS = pathlib.Path(__file__).parents[1] / "docs"


class TwoLayers:
    image_size, cues = 4, False

    def apply(self, variables, images, backend, **options):
        return (*forward(variables["params"], images, jnp), None)


def forward(params, images, xp=np):
    features = xp.tanh((images.reshape(len(images), -1) / 255 - 0.5) @ params["trunk"])
    return features @ params["head"]["kernel"], features


def weights(seed=0):
    rng = np.random.default_rng(seed)
    trunk, kernel = rng.normal(0, 0.4, (48, FEATURES)), rng.normal(0, 0.05, (FEATURES, 2))
    return {"trunk": np.float32(trunk), "head": {"kernel": np.float32(kernel)}}


def faces(method, seed=0):
    """Targets are darker, and a turned head shows in the top row. `weights()` gives the labels."""
    rng = np.random.default_rng(seed)
    source, target = (
        rng.integers(low, low + 156, (method.batch_sizes[name], 4, 4, 3), np.uint8)
        for name, low in (("source", 100), ("target", 0))
    )
    gaze = forward(weights(), source)[0] + rng.normal(0, 0.02, (len(source), 2))
    head_pose = source[:, 0, :, :2].mean(axis=1) / 255 - 0.3
    labels = {"gaze": np.float32(gaze), "head_pose": np.float32(head_pose)}
    return {"source": {"image": source, **labels}, "target": {"image": target}}


def make(name, rate=3e-3, batch_size=BATCH):
    settings = tiny.config(adapt__batch_size=batch_size, adapt__learning_rate=rate).adapt
    return comparisons.find(name)(settings, 300)


def objective(method):
    """The jitted loss and metrics, given `{"network", "extra"}`. The teacher differs."""

    def loss(params, batches):
        student, teacher = (
            step.Estimator(functools.partial(compiled.forward, TwoLayers(), None), {"params": p})
            for p in (params["network"], weights(1))
        )
        context = step.Context(student, teacher, params["extra"], jax.random.key(0), 0)
        result = method.loss(context, batches)
        return result.value, result.metrics

    return jax.jit(loss)


def parameters(method):
    extra = method.extra and jax.jit(method.extra, static_argnums=1)(jax.random.key(0), FEATURES)
    return {"network": weights(), "extra": jax.device_get(extra)}


def fit(method, steps=300, batches=faces):
    """The last state, and each metric at every step."""
    mesh = sharding.all_devices()
    state = compiled.initial_state(method, TwoLayers(), {"params": weights()}, 0)
    advance, log = compiled.make_step(method, TwoLayers(), Backend(), mesh), []
    for seed in range(steps):
        state, metrics = advance(state, batches(method, seed))
        log.append(jax.device_get(metrics))
    return jax.device_get(state), {name: np.array([row[name] for row in log]) for name in log[0]}


def cross_entropy(classifier, features, labels):
    for index, layer in enumerate(classifier["params"].values()):
        features = (np.maximum(features, 0) if index else features) @ layer["kernel"]
        features = features + layer["bias"]
    chance = scipy.special.expit(features[:, 0])
    return -np.mean(labels * np.log(chance) + (1 - labels) * np.log(1 - chance))


def domain_entropy(classifier, source, target, opposition=0):
    features, labels = np.vstack([source, target]), np.repeat([1, 0], [len(source), len(target)])
    doubt = cross_entropy(classifier, features, 0.5)
    return cross_entropy(classifier, features, labels) + opposition * doubt


def both(params, batches):
    return (forward(params["network"], batches[name]["image"]) for name in ("source", "target"))


def gap(params):
    """How far apart the domains' mean features lie, in units of their scatter."""
    many = faces(step.Method(None, {"source": 500, "target": 500}, None))
    (_, source), (_, target) = both(params, many)
    return np.linalg.norm(source.mean(0) - target.mean(0)) / np.linalg.norm(source.std(0))


def test_adda_loss():
    method = make("adda")
    params, batches = parameters(method), faces(method)
    source = forward(weights(1), batches["source"]["image"])[1]
    _, (_, target) = both(params, batches)
    expected = domain_entropy(params["extra"], source, target)
    expected += cross_entropy(params["extra"], target, True)
    assert objective(method)(params, batches)[0] == pytest.approx(expected, rel=1e-4)


def test_adda_confuses_its_discriminator_and_keeps_the_head_and_source_encoder():
    state, log = fit(make("adda"))
    accuracy = log["domain_accuracy"]
    assert accuracy[5:25].mean() > 0.9
    assert accuracy[-100:].mean() < 0.7
    np.testing.assert_array_equal(state.teacher["trunk"], weights()["trunk"])
    np.testing.assert_array_equal(state.params["head"]["kernel"], weights()["head"]["kernel"])


def test_dagen_loss():
    method = make("dagen")
    params, batches = parameters(method), faces(method)
    (predicted, source), (gaze, target) = both(params, batches)
    # One target has exactly four neighbours, so that chance plays no part, and the rest fewer.
    labels = np.full((64, 2), 1.2)
    outermost = gaze[:, 0].argmax()
    reach = np.sort(gaze[:, 0])[-2] + 0.15 - gaze[outermost, 0]
    offsets = [[0.149, 0.1], [0.148, -0.12], [(0.15 + reach) / 2, 0.02], [-0.1, 0.05]]
    labels[[3, 10, 20, 41]] = gaze[outermost] + offsets
    batches["source"]["gaze"] = np.float32(labels)

    distances = []
    for angles, features in zip(gaze, target, strict=True):
        near = (np.abs(labels - angles) < 0.15).all(axis=1)
        if near.sum() >= 4:
            d = angles - labels[near]
            w = np.linalg.solve(d @ d.T + 1e-3 * np.eye(4), np.ones(4))
            distances.append(np.abs(features - w / w.sum() @ source[near]).mean())
    (yaw, pitch), (true_yaw, true_pitch) = predicted.T, labels.T
    cosines = np.sin(pitch) * np.sin(true_pitch)
    cosines += np.cos(pitch) * np.cos(true_pitch) * np.cos(yaw - true_yaw)

    value, metrics = objective(method)(params, batches)
    assert len(distances) == 1 and metrics["share_used"] == 1 / BATCH
    assert value == pytest.approx(np.arccos(cosines).mean() + distances[0], rel=1e-4)


def test_dagen_draws_target_features_to_their_neighbours_blend():
    _, log = fit(make("dagen"))
    distance = log["embedding_distance"]
    assert log["share_used"][-20:].mean() > 0.8
    assert distance[-20:].mean() < 0.6 * distance[:20].mean()


@pytest.mark.parametrize("posed", [True, False])
def test_gazeadv_loss(posed):
    method = make("gazeadv")
    params, batches = parameters(method), faces(method)
    (gaze, source), (_, target) = both(params, batches)
    expected = np.abs(gaze - batches["source"]["gaze"]).mean()
    expected += domain_entropy(params["extra"]["domain"], source, target, 0.1)
    if posed:
        rank = np.hypot(*batches["source"]["head_pose"].T).argsort().argsort()
        expected += cross_entropy(params["extra"]["pose"], source, rank >= BATCH / 2)
        expected += 0.1 * cross_entropy(params["extra"]["pose"], source, 0.5)
    else:
        del batches["source"]["head_pose"]
    assert objective(method)(params, batches)[0] == pytest.approx(expected, rel=1e-4)


def test_gazeadv_hides_the_domain_from_its_classifier():
    state, log = fit(make("gazeadv"), 200)
    assert log["domain_accuracy"][:25].max() == 1
    assert log["domain_accuracy"][100:].mean() < 0.8
    assert gap(state.trained) < gap({"network": weights()}) / 3


def test_each_player_trains_only_its_own_side():
    features, labels = np.float32(np.eye(4, FEATURES)), np.arange(4) < 2
    classifier = parameters(make("adda"))["extra"]

    def reaches(loss):
        gradients = jax.jit(jax.grad(loss, argnums=(0, 1)))(classifier, features)
        return [any(np.any(x) for x in jax.tree.leaves(side)) for side in jax.device_get(gradients)]

    assert reaches(lambda p, x: adversary.telling(p, x, labels)[0]) == [True, False]
    assert reaches(adversary.fooling) == [False, True]


def test_gaze360_loss():
    method = make("gaze360")
    params, batches = parameters(method), faces(method)
    head = {"weights": np.linspace(-0.2, 0.2, FEATURES, dtype="float32"), "bias": -3.0}
    params["extra"]["spread"] = head
    source, target = both(params, batches)
    mirrored = forward(weights(), np.flip(batches["target"]["image"], axis=2))[0] * [-1, 1]

    def pinball(gaze, features, labels):
        spread = np.pi * scipy.special.expit(features @ head["weights"] + head["bias"])[:, None]
        low, high = labels - (gaze - spread), labels - (gaze + spread)
        costs = np.where(low > 0, 0.1, -0.9) * low + np.where(high > 0, 0.9, -0.1) * high
        return costs.mean()

    expected = 60 * pinball(*source, batches["source"]["gaze"]) + 3 * pinball(*target, mirrored)
    expected += domain_entropy(params["extra"]["domain"], source[1], target[1], 1)
    assert objective(method)(params, batches)[0] == pytest.approx(expected, rel=1e-4)


def test_gaze360_grows_symmetric_and_its_spread_covers_four_labels_in_five():
    def symmetric(method, seed):
        batches = faces(method, seed)
        noise = np.random.default_rng(seed).normal(0, 0.05, (32, 2))
        brightness = batches["source"]["image"].mean(axis=(1, 2, 3))[:, None] / 255
        batches["source"]["gaze"] = np.float32([0, 1] * (brightness - 0.7) + noise)
        return batches

    method = make("gaze360", batch_size=32)
    state, log = fit(method, batches=symmetric)
    assert log["asymmetry_deg"][-20:].mean() < log["asymmetry_deg"][0] / 3
    head, covered = state.extra["spread"], []
    for seed in range(1000, 1020):
        batches = symmetric(method, seed)
        (gaze, features), _ = both(state.trained, batches)
        spread = np.pi * scipy.special.expit(features @ head["weights"] + head["bias"])
        covered.append(np.abs(gaze - batches["source"]["gaze"]) < spread[:, None])
    assert np.mean(covered) == pytest.approx(0.8, abs=0.08)


def test_rsd_loss():
    method = make("rsd")
    params, batches = parameters(method), faces(method)
    (gaze, source), (_, target) = both(params, batches)
    left, _, right = np.linalg.svd(scipy.linalg.orth(source.T).T @ scipy.linalg.orth(target.T))
    distance = np.sin(scipy.linalg.subspace_angles(source.T, target.T)).sum()
    distance += 0.1 * np.linalg.norm(np.abs(left) - np.abs(right.T))
    value, metrics = objective(method)(params, batches)
    assert metrics["subspace_distance"] == pytest.approx(distance, rel=1e-3)
    squared_error = np.mean((gaze - batches["source"]["gaze"]) ** 2)
    assert value == pytest.approx(squared_error + 1e-3 * distance, rel=1e-3)


def test_rsd_distance_falls_and_a_batch_of_equal_faces_spoils_nothing():
    def one_blank(method, seed):
        batches = faces(method, seed)
        if seed == 50:
            batches["target"]["image"][:] = 0
        return batches

    state, log = fit(make("rsd", rate=1e-2), batches=one_blank)
    assert log["subspace_distance"][-20:].mean() < 0.9 * log["subspace_distance"][:20].mean()
    assert np.isfinite(log["loss"]).all() and np.isfinite(state.params["trunk"]).all()


def test_rsd_refuses_a_batch_that_spans_every_feature():
    with pytest.raises(UserError, match=r"Lower --config\.adapt\.batch_size"):
        fit(make("rsd", batch_size=FEATURES), 1)


def test_the_documented_method_runs_and_once_edited_is_another_run(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "new-method.md").read_text(), re.DOTALL)
    assert len(code.splitlines()) <= 30
    file = tmp_path / "coral.py"
    file.write_text(code)

    _, log = fit(make(str(file)))
    assert log["mismatch"][-20:].mean() < log["mismatch"][:20].mean() / 2

    config, start = tiny.config(adapt__method=str(file)), models.load(tiny.MODEL)
    adapted = training.adapt(config, tmp_path / "run", start, comparisons.find(str(file)))
    assert len(tiny.logged(tmp_path / "run", "mismatch")) == 6
    before, after = (m.variables["params"]["stem"]["kernel"] for m in (start, adapted))
    assert not np.array_equal(before, after)

    file.write_text(code + "# Edited.\n")
    with pytest.raises(UserError, match="different run: its method_code"):
        training.adapt(config, tmp_path / "run", start, comparisons.find(str(file)))


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (None, "neither a Python file nor one of cgda, jitter, adda"),
        ("def loss(): ...", "must define `method"),
        ("def method(:", r"mine\.py could not be run: SyntaxError"),
    ],
)
def test_a_method_that_cannot_be_loaded_is_explained(tmp_path, code, message):
    if code:
        (tmp_path / "mine.py").write_text(code)
    with pytest.raises(UserError, match=message):
        comparisons.find(str(tmp_path / "mine.py"))
