"""A ViT and a module of the user's, through training, adaptation, saving and prediction."""

import json

import jax
import numpy as np
import pytest
import tiny
from flax import linen as nn
from random_weights import random_faces, random_model

from ruda_jax import data, models, training
from ruda_jax.errors import UserError
from ruda_jax.models import backbones

OWN = """
import pathlib

from flax import linen as nn

pathlib.Path(__file__).with_suffix(".ran").touch()


class Small(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x, train, mask):
        x = nn.Dense(self.width, name="head")(x.reshape(len(x), 4, -1))
        x = nn.BatchNorm(not train)(x, mask=None if mask is None else mask[:, None, None])
        return nn.Dropout(0.1, deterministic=not train)(nn.tanh(x))


def backbone(width, backend):
    return Small(width)
"""
FACES = random_faces(3, 16)


@pytest.fixture(autouse=True)
def nothing_added(monkeypatch):
    monkeypatch.setattr(backbones, "_added", {})


@pytest.fixture
def own(tmp_path):
    (tmp_path / "small.py").write_text(OWN)
    return tmp_path / "small.py"


def all_differ(before, after):
    differ = jax.tree.map(lambda a, b: not np.array_equal(a, b), before, after)
    return all(jax.tree.leaves(differ))


@pytest.mark.parametrize("architecture", ["vit_1_2_8", "own"])
def test_it_trains_adapts_and_is_evaluated(architecture, own, tmp_path):
    config = tiny.config(
        model__architecture=str(own) if architecture == "own" else architecture,
        train__method="supervised",
        train__steps=40,
        train__learning_rate=0.01,
        adapt__views=2,
        adapt__refresh=0.5,
        adapt__filter=True,
    )
    start, faces = models.new(**config.model), data.open_dataset(tiny.FACES)

    trained = training.train(config, tmp_path / "trained")
    adapted = training.adapt(config, tmp_path / "adapted", models.load(tmp_path / "trained"))

    assert all_differ(start.variables, trained.variables)
    assert all_differ(trained.variables["params"], adapted.variables["params"])
    before, after = (training.evaluate(m, faces).mean_error_deg for m in (start, trained))
    assert after < 0.8 * before
    for opened in models.load(tmp_path / "adapted"), training.load_checkpoint(tmp_path / "adapted"):
        jax.tree.map(np.testing.assert_array_equal, opened.variables, adapted.variables)


def test_a_saved_model_runs_no_code_until_its_file_is_passed(own, tmp_path):
    model = models.new(str(own), 4, 16, weights="random")
    models.save(model, tmp_path / "model")
    expected = np.degrees(model.predict(data.open_dataset(tiny.FACES)[0]["image"]))
    command = "predict", f"--model={tmp_path}", f"--input={tiny.FACES}", "--output=-"
    run = tiny.Process(tmp_path / "run", tiny.ruda, *command, f"--backbone={own}")
    assert run.wait() == 0
    row = dict(zip(*(line.split(",") for line in run.stdout.splitlines()[:2]), strict=True))
    np.testing.assert_allclose(
        [float(row["yaw_deg"]), float(row["pitch_deg"])], expected, atol=0.01
    )

    backbones._added.clear()
    own.with_suffix(".ran").unlink()
    description = json.loads((tmp_path / "model/model.json").read_text())
    assert description["network"]["architecture"] == "small"
    for name in "small", str(own):
        description["network"]["architecture"] = name
        (tmp_path / "model/model.json").write_text(json.dumps(description))
        with pytest.raises(UserError, match=r"--backbone=NAME\.py"):
            models.load(tmp_path)
    assert not own.with_suffix(".ran").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def backbone", "def network", "must define `backbone"),
        ("import pathlib", "import absent", "raised ModuleNotFoundError"),
        ("x, train, mask)", "x)", "called as .*unexpected keyword argument 'train'"),
        (
            "        return nn.D",
            "        self.variable('cache', 'a', int)\n        return nn.D",
            "cache",
        ),
    ],
)
def test_a_file_that_breaks_the_interface_is_explained(own, old, new, message):
    own.write_text(OWN.replace(old, new))
    with pytest.raises(UserError, match=message):
        models.new(str(own), 4, 16, weights="random")


def test_a_backbone_added_again_is_not_served_from_the_compiled_one():
    class Scaled(nn.Module):
        gain: float

        def __call__(self, x, train, mask):
            return self.gain * x

    def predict(gain):
        models.add_backbone("scaled", lambda width, backend: Scaled(gain))
        return models.new("scaled", 1, 16, weights="random").predict(FACES)

    np.testing.assert_allclose(predict(2.0), 2 * predict(1.0), rtol=1e-5)


def test_a_vit_in_bfloat16_stays_near_float32():
    network = models.Network("vit_1_2_8", 8, 16)
    full, half = (
        random_model(network, precision=p).predict(FACES) for p in ("float32", "bfloat16")
    )
    assert 0 < np.degrees(np.abs(full - half)).max() < 1
