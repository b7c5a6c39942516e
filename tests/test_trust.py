"""Blinks, validity, head pose and the smoothed point."""

import dataclasses

import numpy as np
import pytest
from filming import BrightSquares, KnownFace, person, squares
from scipy.spatial.transform import Rotation
from test_predict import INTRINSICS, Constant

from ruda_jax import models
from ruda_jax.data import Sample, open_dataset, write_samples
from ruda_jax.faces.screen import Screen
from ruda_jax.models import Cues, Reading
from ruda_jax.prediction import Camera, Frame, Predictor, annotation, table
from ruda_jax.prediction.blinks import are_shut

SCREEN = Screen(np.array([250.0, 10, 0]), np.diag([-0.25, 0.25, 0])[:2], np.zeros(2), np.ones(2))


class Scripted(Constant):
    """A model with cues, which gives each face the next of these degrees and openings."""

    network = models.Network(image_size=16, cues=True)

    def __init__(self, degrees, openings=0.33):
        self.script = np.column_stack([np.radians(degrees), np.resize(openings, len(degrees))])

    def read(self, images, batch_size=None):
        now, self.script = np.split(self.script, [len(images)])
        return Reading(now[:, :2], now[:, :2], Cues(0 * now[:, :2], now[:, [2, 2]]))


def predictions(model, batch_size=16, rate=30, **options):
    frames = [Frame(squares(64), "a", i, i / rate) for i in range(len(model.script))]
    return list(Predictor(model, BrightSquares(), **options).frames(frames, batch_size))


def rows(model, **options):
    return [table.media_rows(each)[0] for each in predictions(model, **options)]


def column(rows, *names):
    return np.array([[float(row.get(name, "nan")) for name in names] for row in rows]).squeeze()


def test_a_narrow_opening_is_a_blink_unless_the_eyes_look_down_in_the_head():
    gaze, head = np.radians([[[0, 0], [0, -35], [0, -35], [0, -35]], [[0, 0]] * 3 + [[0, -35]]])
    openings = np.repeat([[0.15], [0.15], [0.03], [0.15]], 2, axis=1)
    assert are_shut(Reading(gaze, gaze, Cues(head, openings))).tolist() == [1, 0, 1, 1]


def test_a_blink_keeps_its_row_but_no_gaze_and_does_not_pull_its_neighbours():
    degrees, openings = np.tile([3.0, -5], (30, 1)), np.full(30, 0.33)
    # Only the middle frame is shut enough to be told from one picture.
    degrees[14:17], openings[14:17] = (20, -25), (0.26, 0.05, 0.24)
    found = rows(Scripted(degrees, openings), screen=SCREEN)
    assert np.flatnonzero(column(found, "blink")).tolist() == [14, 15, 16]
    np.testing.assert_array_equal(column(found, "valid"), 1 - column(found, "blink"))
    assert set(found[0]) == set(table.media_columns(Predictor(Constant(), object(), screen=SCREEN)))
    assert not [name for name in found[14] if name.startswith(("yaw", "gaze", "screen", "smooth"))]
    assert found[14]["eye_opening_left"] == "0.260" and found[14]["detection_score"] == "0.900"
    raw, smooth = (column(found, f"{kind}_x_px", f"{kind}_y_px") for kind in ("screen", "smooth"))
    np.testing.assert_array_equal(raw, smooth)


def test_a_slow_blink_takes_its_half_shut_frames_with_it():
    openings = np.repeat([0.33, 0.21, 0.03, 0.21, 0.33], [20, 2, 6, 5, 20])
    found = rows(Scripted(np.zeros((53, 2)), openings))
    np.testing.assert_array_equal(column(found, "blink"), openings < 0.3)


def test_a_look_down_and_back_and_noisy_lids_are_not_blinks():
    down = np.abs(np.arange(40) - 20) < 6
    assert not column(rows(Scripted(np.outer(down, (0, -35)), 0.33 - 0.15 * down)), "blink").any()
    noisy = np.random.default_rng(0).uniform(0.22, 0.4, 60)
    assert not column(rows(Scripted(np.zeros((60, 2)), noisy)), "blink").any()


@pytest.mark.parametrize("rate", [10, 30, 60])
def test_reading_under_low_lids_keeps_its_gaze_but_blinks_and_shut_eyes_do_not(rate):
    # Each picture of 0.13 passes for a blink. The last one, being brief, is a blurred blink.
    levels, tenths = [0.33, 0.13, 0.02, 0.13, 0.33, 0.02, 0.33, 0.13], [5, 15, 2, 15, 5, 15, 5, 3]
    counts = np.multiply([*tenths, 5], rate // 10)
    openings = np.repeat([*levels, 0.33], counts)
    noisy = openings + np.random.default_rng(0).normal(0, 0.006, len(openings))
    found = rows(Scripted(np.outer(openings < 0.3, (0, -12)), noisy), rate=rate, screen=SCREEN)
    expected = np.repeat([0, 0, 1, 0, 0, 1, 0, 1, 0], counts)
    np.testing.assert_array_equal(column(found, "blink"), expected)
    np.testing.assert_array_equal(np.isnan(column(found, "screen_y_px")), expected)


@pytest.mark.parametrize(("batch_size", "left"), [(16, 0.25), (1, 0.4)])
def test_smoothing_steadies_fixations_and_keeps_each_saccade_in_its_frame(batch_size, left):
    truth = np.repeat([[0, 0], [9, 0], [9, -8], [-12, 3], [0, -4]], [30, 9, 15, 6, 30], axis=0)
    noisy = truth + np.random.default_rng(0).normal(0, 1, truth.shape)
    found = rows(Scripted(noisy), batch_size=batch_size)
    raw, smooth = (column(found, f"{k}yaw_deg", f"{k}pitch_deg")[5:] for k in ("", "smooth_"))
    still = ~np.diff(truth[5:], axis=0).any(axis=1)
    steps = [np.linalg.norm(np.diff(x, axis=0)[still], axis=1).mean() for x in (raw, smooth)]
    assert steps[1] < left * steps[0]
    assert np.abs(smooth - (raw - noisy[5:] + truth[5:])).max() < 2.5


def test_smoothing_follows_a_pursuit_without_lag():
    truth = np.outer(np.arange(60) / 30, (10, 0))
    found = rows(Scripted(truth + np.random.default_rng(0).normal(0, 0.5, truth.shape)))
    misses = column(found, "smooth_yaw_deg") - truth[:, 0]
    assert abs(misses.mean()) < 0.2 and misses.std() < 0.25


def test_the_saccades_of_reading_are_not_taken_for_a_pursuit():
    truth = np.outer(np.arange(70) // 7, (3, 0))
    found = rows(Scripted(truth + np.random.default_rng(0).normal(0, 0.5, truth.shape)))
    assert np.diff(column(found, "smooth_yaw_deg"))[6::7].min() > 2


def test_faces_and_recordings_are_smoothed_apart():
    times = [(source, i / 30) for source in "ab" for i in range(10)]
    frames = [Frame(squares(10, 110), source, time=time) for source, time in times]
    degrees = np.repeat([[0, 0, 1, 1], [2, 2, 3, 3]], 10, axis=0).reshape(-1, 2)
    noise = np.random.default_rng(0).normal(0, 0.01, degrees.shape)
    for each in Predictor(Scripted(degrees + noise), BrightSquares()).frames(frames):
        for gaze in each.gazes:
            assert np.degrees(gaze.smooth_angles - gaze.angles) == pytest.approx([0, 0], abs=0.05)


def test_without_cues_the_landmarks_give_the_head_pose_and_blinks_are_unknown():
    turned = Rotation.from_euler("y", 25, degrees=True).as_matrix()  # Towards the picture's left.
    face = dataclasses.replace(person((0, 0, 600), (0, 0, -1)), rotation=turned)
    predictor = Predictor(Constant(), KnownFace(face, INTRINSICS), Camera(INTRINSICS))
    (row,) = table.media_rows(next(predictor.frames([Frame(np.zeros((720, 1280, 3), "u1"))])))
    assert column([row], "head_yaw_deg", "head_pitch_deg", "valid") == pytest.approx([25, 0, 1])
    assert "blink" not in row and "eye_opening_left" not in row


def test_an_eye_beyond_the_frame_or_a_gaze_away_from_the_screen_is_not_valid():
    detector = KnownFace(person((-370, 0, 600), (0, 0, -1)), INTRINSICS)
    (gaze,) = Predictor(Constant(), detector).image(np.zeros((720, 1280, 3), "u1"))
    assert not gaze.valid
    found = rows(Scripted([[0, 0], [120, 0]]), screen=SCREEN)
    assert column(found, "valid").tolist() == [1, 0]


def test_a_dataset_tells_blinks_too(tmp_path):
    write_samples([Sample(np.zeros((16, 16, 3), "u1"), name) for name in "ab"], tmp_path)
    model = Scripted([[5, 0], [6, 0]], [0.3, 0.02])
    found = list(table.dataset_rows(model, open_dataset(tmp_path), False))
    assert column(found, "yaw_deg", "blink").tolist() == [[5, 0], [6, 1]]
    assert set(found[0]) == set(table.dataset_columns(False, True))


def test_arrows_hold_still_and_a_blink_has_none():
    degrees = np.random.default_rng(0).normal((30, 0), 3, (30, 2))
    drawn = map(annotation.annotate, predictions(Scripted(degrees, [0.33] * 29 + [0])))
    *arrows, blink = (np.flatnonzero(image[..., 1].any(axis=0))[0] for image in drawn)
    assert np.ptp(arrows) <= 4 and max(arrows) < 35 and blink > 60


@pytest.mark.parametrize(("pixel", "spot"), [((250, 500), (17, 29)), ((9000, -50), (53, 5))])
def test_the_screen_point_is_drawn_on_a_small_screen(pixel, spot):
    (each,) = predictions(Scripted([[0, 0]]))
    gaze = dataclasses.replace(each.gazes[0], smooth_pixel=np.array(pixel))
    screen = dataclasses.replace(SCREEN, size_px=(1000, 750))  # Drawn 48 px wide, from (5, 5).
    image = annotation.annotate(dataclasses.replace(each, gazes=[gaze]), screen).astype(int)
    green = (image[..., 1] - image[..., 0] > 100)[:, :60]
    assert np.argwhere(green).mean(axis=0)[::-1] == pytest.approx(spot, abs=2)
