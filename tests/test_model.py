"""Saving, loading and predicting."""

import dataclasses
import json

import jax
import numpy as np
import pytest
import scipy.special
from random_weights import random_faces, random_model

from ruda_jax import models
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.errors import UserError
from ruda_jax.models.network import Bins

NETWORK = models.Network("resnet8", width=4, image_size=16)
BINNED = dataclasses.replace(NETWORK, bins=Bins(28, first_deg=-42.0, step_deg=3.0))
FACES = random_faces(4, 16)


@pytest.fixture(scope="module")
def model():
    history = ({"action": "train", "note": "größe"},)
    return random_model(NETWORK, crop=XGAZE_CROP, history=history, precision="float32")


@pytest.fixture
def saved(model, tmp_path):
    models.save(model, tmp_path / "model")
    return tmp_path / "model"


def edit(saved, change):
    description = json.loads((saved / "model.json").read_text())
    change(description)
    (saved / "model.json").write_text(json.dumps(description))


def test_a_loaded_model_is_the_saved_one(model, saved):
    loaded = models.load(saved, "float32")
    assert (loaded.network, loaded.crop, loaded.history) == (NETWORK, XGAZE_CROP, model.history)
    np.testing.assert_array_equal(loaded.predict(FACES), model.predict(FACES))
    assert sorted(path.name for path in saved.iterdir()) == ["model.json", "weights.safetensors"]


def test_a_work_folder_stands_for_its_model(saved):
    assert models.load(saved.parent).network == NETWORK


def test_bins_and_scaling_are_saved(tmp_path):
    network = dataclasses.replace(BINNED, mean=(0.0, 0.1, 0.2), std=(1.0, 2.0, 3.0))
    models.save(random_model(network), tmp_path)
    assert models.load(tmp_path).network == network


def test_a_model_is_never_overwritten(saved):
    before = (saved / "weights.safetensors").read_bytes()
    with pytest.raises(UserError, match="already holds a model"):
        models.save(random_model(NETWORK, seed=1), saved)
    assert (saved / "weights.safetensors").read_bytes() == before


def test_weights_that_are_not_finite_are_not_saved(tmp_path):
    model = random_model(NETWORK)
    model.variables["params"]["head"]["bias"][0] = np.nan
    with pytest.raises(UserError, match="not all finite"):
        models.save(model, tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("weights.safetensors", lambda data: data[:-1], "cut short"),
        ("weights.safetensors", lambda data: data[:-1] + bytes([data[-1] ^ 1]), "damaged"),
        ("weights.safetensors", None, "missing"),
        ("model.json", lambda data: data[:50], "damaged"),
        ("model.json", lambda data: b"[]", "cannot be used"),
        ("model.json", None, "not a saved model"),
    ],
)
def test_damage_is_reported(saved, name, damage, message):
    if damage:
        (saved / name).write_bytes(damage((saved / name).read_bytes()))
    else:
        (saved / name).unlink()
    with pytest.raises(UserError, match=message) as error:
        models.load(saved)
    assert name in str(error.value)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"architecture": "vit"}, "'vit' is none of"),
        ({"width": 8}, "another network"),
        ({"image_size": 0}, "positive"),
        ({"image_size": 16.5}, "cannot be used"),
        ({"std": [1, 0, 1]}, "std"),
        ({"bins": {"count": 3}}, "cannot be used"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(saved, fields, message):
    edit(saved, lambda description: description["network"].update(fields))
    with pytest.raises(UserError, match=message):
        models.load(saved)


def test_a_newer_format_asks_for_an_upgrade(saved):
    edit(saved, lambda description: description.update(format_version=2, network="changed"))
    with pytest.raises(UserError, match="upgrade"):
        models.load(saved)


def test_an_unknown_precision_is_refused(saved):
    with pytest.raises(UserError, match="auto, float32, bfloat16"):
        models.load(saved, "half")


def test_faces_of_any_square_size_are_resized(model):
    doubled, tripled = (FACES.repeat(n, axis=1).repeat(n, axis=2) for n in (2, 3))
    expected = model.predict(FACES)
    assert expected.std(0).min() > 1e-3
    np.testing.assert_array_equal(model.predict(tripled), expected)
    np.testing.assert_array_equal(model.predict([FACES[0], doubled[1], *tripled[2:]]), expected)
    flat = FACES[:, :1, :1]
    enlarged = np.broadcast_to(flat, FACES.shape)
    np.testing.assert_array_equal(model.predict(flat), model.predict(enlarged))


def test_mirror_averages_each_face_with_its_mirror_image_except_in_training(model):
    network = dataclasses.replace(NETWORK, mirror=True)
    plain, flipped = model.predict(FACES), model.predict(FACES[:, :, ::-1]) * [-1, 1]
    assert np.abs(plain - flipped).max(0).min() > 1e-3
    averaged = dataclasses.replace(model, network=network).predict(FACES)
    np.testing.assert_allclose(averaged, (plain + flipped) / 2, atol=1e-6)

    def outputs(network, train):
        return jax.jit(network.apply, static_argnames="train")(model.variables, FACES, train=train)

    np.testing.assert_allclose(outputs(network, False)[1], outputs(NETWORK, False)[1], atol=1e-5)
    np.testing.assert_array_equal(outputs(network, True)[0], outputs(NETWORK, True)[0])


def test_read_gives_both_views_features_and_their_mean_cues():
    plain = random_model(dataclasses.replace(NETWORK, cues=True), precision="float32")
    both = dataclasses.replace(plain, network=dataclasses.replace(plain.network, mirror=True))
    face, flipped, reading = plain.read(FACES), plain.read(FACES[:, :, ::-1]), both.read(FACES, 3)
    expected = (
        both.predict(FACES),
        np.hstack([face.features, flipped.features]),
        (face.cues.head_pose + flipped.cues.head_pose * [-1, 1]) / 2,
        (face.cues.eye_opening + flipped.cues.eye_opening[:, ::-1]) / 2,
    )
    for actual, wanted in zip(jax.tree.leaves(reading), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("history", "degrees"),
    [
        ([{"action": "import"}], 0),
        ([{"action": "train", "max_angle_deg": 90}, {"action": "train", "max_angle_deg": 15}], 15),
        ([{"action": "train", "max_angle_deg": 15}, {"action": "adapt", "max_angle_deg": 5}], 15),
        ([{"action": "train", "max_angle_deg": 90, "consistency": "noise"}], 0),
    ],
)
def test_the_trained_angle_is_that_of_the_last_training(model, history, degrees):
    assert dataclasses.replace(model, history=history).trained_angle_deg == degrees


def test_batching_changes_nothing(model):
    expected = model.predict(FACES)
    order = [3, 0, 2, 1, 1, 3]
    np.testing.assert_allclose(model.predict(FACES[order], 4), expected[order], atol=1e-6)
    np.testing.assert_allclose(model.predict(FACES[2], 4), expected[2], atol=1e-6, strict=True)


@pytest.mark.parametrize("nothing", [FACES[:0], []])
def test_no_faces_give_no_angles(model, nothing):
    assert model.predict(nothing).shape == (0, 2)


@pytest.mark.parametrize(
    "faces",
    [FACES / 255, FACES[:, :8], FACES[..., 0], FACES.swapaxes(1, 3), FACES[:, :0, :0], "a.png"],
    ids=["float", "oblong", "grey", "channels first", "no pixels", "path"],
)
def test_wrong_input_is_refused(model, faces):
    with pytest.raises(UserError, match="uint8 RGB square"):
        model.predict(faces)


@pytest.mark.parametrize("batch_size", [0, -1])
def test_a_batch_holds_at_least_one_face(model, batch_size):
    with pytest.raises(UserError, match="batch_size"):
        model.predict(FACES, batch_size)


def test_a_binned_head_and_its_gradient_match_numpy():
    variables = random_model(BINNED).variables
    head = variables["params"]["head"]

    def total_yaw(bias):
        params = {**variables["params"], "head": {**head, "bias": bias}}
        gaze, features, _ = BINNED.apply({**variables, "params": params}, FACES, models.Backend())
        return gaze[:, 0].sum(), (gaze, features)

    gradient, (gaze, features) = jax.jit(jax.grad(total_yaw, has_aux=True))(head["bias"])

    logits = np.float64(np.asarray(features)) @ head["kernel"] + head["bias"]
    chances = scipy.special.softmax(logits.reshape(4, 2, 28), axis=-1)
    angles = np.radians(np.arange(-42, 42, 3))
    expected = chances @ angles
    np.testing.assert_allclose(gaze, expected, atol=1e-6)
    yaw_gradient = (chances[:, 0] * (angles - expected[:, :1])).sum(0)
    np.testing.assert_allclose(gradient, np.r_[yaw_gradient, np.zeros(28)], atol=1e-6)
