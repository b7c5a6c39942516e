"""What each stage of adaptation must show to be kept."""

import dataclasses

import jax
import numpy as np
import pytest
import tiny

from ruda_jax import configs, data, models
from ruda_jax.adaptation import guard, preparation
from ruda_jax.adaptation.evidence import Behaviour, Evidence
from ruda_jax.adaptation.guard import within_trained_angles
from ruda_jax.training.views import Views

GAZE = np.radians(np.random.default_rng(0).normal((0, -20), 8, (100, 2)))
MEAN, SPREAD = GAZE.mean(axis=0), np.full(100, 2.0)
START = Behaviour(GAZE, SPREAD)


def scaled(scale):
    return MEAN + scale * (GAZE - MEAN)


def judged(against, gaze, spread=SPREAD):
    return against(Evidence(START, Behaviour(gaze, spread)))


@pytest.mark.parametrize(
    ("against", "scale"),
    [(guard.against_refresh, 1.2), (guard.against_filter, 1), (guard.against_self_training, 0.95)],
)
def test_every_stage_passes_a_plausible_change_and_no_wild_one(against, scale):
    rng = np.random.default_rng(1)
    gaze, spread = scaled(scale) + np.radians(rng.normal(0.3, 1, GAZE.shape)), 0.7 * SPREAD
    assert judged(against, gaze, spread) is None
    assert "shifted by 20." in judged(against, gaze + np.radians([0, 20]), spread)
    assert "grew to 200%" in judged(against, 2 * GAZE, spread)
    assert "correlate by only -0.9" in judged(against, -gaze, spread)
    assert "correlate by only" in judged(against, gaze * [-1, 1], spread)
    assert "correlate by only" in judged(against, rng.permutation(gaze), spread)
    assert "60%" in judged(against, scaled(0.6), 0.1 * SPREAD)
    assert judged(against, scaled(0), 0 * SPREAD)
    assert judged(against, gaze, 2 * SPREAD)


def test_a_refresh_must_widen_the_range_and_may_widen_the_spread_with_it():
    assert "left 102% of the range" in judged(guard.against_refresh, scaled(1.02))
    assert judged(guard.against_refresh, scaled(1.4), 1.4 * SPREAD) is None


def test_a_refresh_may_treble_the_range_of_a_model_that_it_rescues():
    dulled = Behaviour(scaled(1 / 3), 2 * SPREAD)
    assert guard.against_refresh(Evidence(dulled, START)) is None
    assert "grew to 300%" in guard.against_refresh(Evidence(dulled, Behaviour(GAZE, 6 * SPREAD)))


def test_a_few_faces_prove_nothing():
    before, after = (Behaviour(gaze[:3], SPREAD[:3]) for gaze in (GAZE, scaled(1.2)))
    assert "there are 3" in guard.against_refresh(Evidence(before, after))


def test_training_may_not_shrink_one_angle():
    assert "pitch shrank to 86%" in judged(guard.against_self_training, scaled([1, 0.86]))


def test_an_unsure_model_does_not_teach_itself():
    unsure = Behaviour(GAZE, np.full(100, 0.4 * START.range_deg))
    assert "too unsure to teach itself" in guard.against_self_training(Evidence(unsure, START))


@pytest.mark.parametrize(
    ("scale", "fall", "noise", "taken"),
    [
        (1, 0.1, 0.1, True),
        (1, 0.04, 0.0, False),  # Sure, but slight.
        (1, 0.1, 1.0, False),  # Within the noise.
        (0.92, 0.15, 0.1, False),  # No more than shrinking gives.
        (1.5, -0.1, 0.1, False),  # A wider range earns nothing.
    ],
)
def test_a_filter_must_surely_lower_the_spread(scale, fall, noise, taken):
    spread = SPREAD - fall + noise * np.resize([1, -1], 100)
    assert (judged(guard.against_filter, scaled(scale), spread) is None) == taken


class Told:
    """Witnesses who report the given behaviours in turn."""

    def __init__(self, *behaviours):
        self.behaviours = iter(behaviours)

    def compare(self, before, after):
        return Evidence(START, next(self.behaviours))


@pytest.mark.parametrize(
    ("spreads", "name"), [((3, 2), None), ((1.5, 1), "grey"), ((1, 1.5), "half the colour")]
)
def test_a_bad_refresh_does_not_discard_the_best_filter(spreads, name, monkeypatch):
    start, faces = models.load(tiny.MODEL), data.open_dataset(tiny.FACES)
    monkeypatch.setattr(preparation, "refreshed", lambda *_: None)
    told = Told(Behaviour(-GAZE, SPREAD), *(Behaviour(GAZE, np.full(100, x)) for x in spreads))
    model = preparation.prepare(start, faces, told, Views(4, 10), 0.5, True, True)
    entry = model.history[-1]
    assert (entry["refresh"], entry["filter"]) == (0, name)
    assert [stage["kept"] for stage in entry["stages"]] == [False, bool(name)]
    expected = preparation.desaturated(start, preparation.FILTERS[name]) if name else start
    jax.tree.map(np.testing.assert_array_equal, model.variables, expected.variables)


def test_a_drift_in_pitch_is_undone_and_one_in_yaw_is_not():
    start, faces = models.load(tiny.MODEL, "float32"), data.open_dataset(tiny.FACES)
    variables = jax.tree.map(np.copy, start.variables)
    variables["params"]["head"]["bias"] += [0.1, 0.2]
    held = guard.with_same_mean_pitch(start, dataclasses.replace(start, variables=variables), faces)
    face = faces[0]["image"]
    np.testing.assert_allclose(held.predict(face) - start.predict(face), [0.1, 0], atol=1e-5)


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
