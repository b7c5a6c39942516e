"""From a participant's folder or an experiment's log to a screen."""

import json

import numpy as np
import pytest
from filming import BrightSquares, squares, write_video

from ruda_jax import models
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.errors import UserError
from ruda_jax.prediction import Predictor, calibrate, calibration_report, load_screen, save_screen

DOTS = [(x, y) for x in (0, 1000, 500) for y in (0, 600, 300)]
SPARE = [(250, 450), (750, 150)]
LAG_S, BLINK_S = 0.2, 1.8


class Reader:
    """Reads the gaze from a square's green and blue. Its yaw is bent, which a feature tells."""

    crop, labels, network = XGAZE_CROP, "rotated", models.Network(image_size=16)

    def __init__(self, weight=0.0):
        self.variables = {"weight": np.float32(weight)}

    def read(self, images, batch_size=None):
        angles = (images[:, 8, 8, 1:] - 128.0) / 400
        bend = 3 * angles[:, 1:] ** 2
        opening = np.where(images[:, 8, 8, 2:] > 200, 0, np.full((len(images), 2), 0.35))
        gaze = angles + bend * (1, 0)
        return models.Reading(gaze, np.hstack([bend, 0 * bend]), models.Cues(0 * gaze, opening))


def path(times):
    return np.stack([500 + 450 * np.sin(2 * times), 300 + 250 * np.cos(3 * times)], axis=-1)


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Eleven dots of a second each, then a moving one. The eye is late, blinks and is lost."""
    frames = []
    for time in np.arange(160) / 10:
        late = max(time - 0.4, 0)
        x, y = path(time - LAG_S) if time >= 11.3 else [*DOTS, *SPARE][int(late)]
        frames.append(squares() if time == 2.8 else squares(64))
        frames[-1][..., 1:] = 128 + (x - 500) / 6, 250 if time == BLINK_S else 178 - y / 6
    return write_video(tmp_path_factory.mktemp("video") / "calibration.avi", frames)


@pytest.fixture
def folder(video, tmp_path):
    (tmp_path / video.name).write_bytes(video.read_bytes())
    rows = [(i, i + 1, *dot, "calibration") for i, dot in enumerate(DOTS)]
    rows += [(i, i + 1, *dot, "validation") for i, dot in enumerate(SPARE, 9)]
    rows += [(t, t, *path(t).round(), "moving") for t in np.arange(11, 16, 1 / 64)]
    lines = ["start,end,x,y,role", *(",".join(map(str, row)) for row in rows)]
    (tmp_path / "points.csv").write_text("\n".join(lines))
    size = {"width_px": 1000, "height_px": 600, "width_mm": 250, "height_mm": 150}
    (tmp_path / "screen.json").write_text(json.dumps(size))
    return tmp_path


def test_a_folder_gives_a_fit_that_allows_for_latency_and_beats_the_plain_map(folder):
    predictor = Predictor(Reader(), BrightSquares())
    fit = calibrate(predictor, folder)
    # Five settled frames for each dot, less the blink and the lost face, and 44 of the moving one.
    assert len(fit.left_out.pixels) == 5 * 9 - 2 + 44
    assert fit.error_px < 15 and fit.routes["plain map"]["error_px"] > 25
    assert fit.validation.accuracy_px < 15 and fit.validation.chance_px == [250, 150]
    assert "where chance gives 250" in calibration_report.describe(fit)
    calibration_report.draw(fit, folder / "errors.png")
    assert (folder / "errors.png").read_bytes().startswith(b"\x89PNG")

    save_screen(fit, predictor, folder / "fit.json")
    screen, look = load_screen(folder / "fit.json"), predictor.image(squares(64))[0].look
    np.testing.assert_array_equal(screen.locate(look), fit.screen.locate(look))
    assert screen.size_px == (1000, 600)
    other = Predictor(Reader(1), BrightSquares(), screen=screen)
    with pytest.raises(UserError, match="features of another model"):
        other.image(squares(64))
    with pytest.raises(UserError, match="another --model"):
        load_screen(folder / "fit.json", other)

    points = folder / "points.csv"
    points.write_text(points.read_text().replace("250,450,v", "900,450,v"))
    moved = calibrate(predictor, folder)
    np.testing.assert_array_equal(moved.screen.map, fit.screen.map)
    assert moved.validation.accuracy_px > 300


@pytest.mark.parametrize("onset", ["onset_ms", "Time (ms)"])
def test_a_log_may_have_onsets_in_milliseconds_on_another_clock(video, tmp_path, onset):
    rows = [f"{1000 * (70 + i)}\t1000\t{x}\t{y}" for i, (x, y) in enumerate(DOTS)]
    (log := tmp_path / "events.tsv").write_text("\n".join([f"{onset}\tduration_ms\tx\ty", *rows]))
    predictor = Predictor(Reader(), BrightSquares())
    assert calibrate(predictor, video, log, video_start=70).error_px < 20
    with pytest.raises(UserError, match=r"line 2: calibration\.avi ends before.*--video_start"):
        calibrate(predictor, video, log)
    with pytest.raises(UserError, match="line 2 is over before the video begins"):
        calibrate(predictor, video, log, video_start=72)


def test_a_seeming_blink_is_fitted_only_if_too_few_points_are_left(video, tmp_path, caplog):
    class Drooping(Reader):
        """Takes the bottom of the screen for a blink."""

        def read(self, images, batch_size=None):
            reading = super().read(images)
            reading.cues.eye_opening[reading.gaze[:, 1] < -0.1] = 0.1
            return reading

    for dots, fitted in (range(9), 6), ((0, 1, 3, 4, 8), 5):
        rows = ["{},{},{}".format(10 * i + 9, *DOTS[i]) for i in dots]
        (points := tmp_path / "points.csv").write_text("\n".join(["frame,x,y", *rows]))
        fit = calibrate(Predictor(Drooping(), BrightSquares()), video, points)
        assert len(fit.left_out.pixels) == fitted
        assert ("line 3: the eyes seem shut" in caplog.text) == (fitted == 5)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("points.csv", "0,1,0,0,calibration", "0,1,0,0,test", "line 2: the role 'test'"),
        ("points.csv", "0,1,0,0,", "0,5,0,0,", "line 3 starts before .*line 2 ends"),
        ("points.csv", "0,1,0,0,", "2,1,0,0,", "line 2 ends before it starts"),
        ("points.csv", "0,1,0,0,", "0,,0,0,", "line 2 needs a frame"),
        ("screen.json", "250", "25", "no screen has 1000x600 pixels on 25x150 mm"),
        ("screen.json", "250", '"wide"', "width_mm is missing or of the wrong kind"),
        ("screen.json", "600", "0", "must be positive"),
    ],
)
def test_a_mistake_is_named(folder, name, old, new, message):
    (folder / name).write_text((folder / name).read_text().replace(old, new, 1))
    with pytest.raises(UserError, match=message):
        calibrate(Predictor(Reader(), BrightSquares()), folder)


def test_a_video_alone_needs_points(video):
    with pytest.raises(UserError, match="give --points"):
        calibrate(Predictor(Reader(), BrightSquares()), video)
