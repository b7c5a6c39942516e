"""A folder of participants, its report, and its way into pymovements."""

import dataclasses
import functools
import html.parser
import json
import pathlib
import re
import shutil
import signal

import numpy as np
import pytest
from filming import BrightSquares, squares, write_video
from test_predict import Constant, read
from test_trust import SCREEN, Scripted, rows

from ruda_jax import models, study
from ruda_jax.errors import Interrupted, UserError
from ruda_jax.prediction import FieldOfView, Predictor, table
from ruda_jax.study import charts, participants, quality

DOTS = [(x, y) for x in (0, 500, 1000) for y in (0, 300, 600)]
SPARE = [(250, 150), (750, 450)]
SCRIPT = "<script>alert(1)<script>&amp;\"'.avi"


class Reader(Constant):
    """Reads the gaze from a square's green and blue."""

    def __repr__(self):
        return "Reader()"

    def predict(self, images, batch_size=None):
        self.batches.append(len(images))
        return (images[:, 8, 8, 1:] - 128.0) / 400


def looking(pixels, bias=0, repeats=1):
    frames = [squares(64) for _ in pixels]
    for frame, (x, y) in zip(frames, pixels, strict=True):
        frame[..., 1:] = 128 + (x - 500) / 8 + bias, 160 - y / 8
    return np.repeat(frames, repeats, axis=0)


def enrol(folder, bias=0, dots=DOTS + SPARE):
    """A person whose gaze the model sees with this bias, and who then looks at (700, 200)."""
    folder.mkdir(parents=True)
    write_video(folder / "calibration.avi", looking(dots, bias, 2), rate=2)
    roles = ["calibration"] * len(DOTS) + ["validation"] * len(SPARE)
    pairs = enumerate(zip(DOTS + SPARE, roles, strict=True))
    lines = [f"{i},{i + 1},{x},{y},{role}\n" for i, ((x, y), role) in pairs]
    (folder / "points.csv").write_text("start,end,x,y,role\n" + "".join(lines))
    (folder / "screen.json").write_text(json.dumps({"width_px": 1000, "height_px": 600}))
    write_video(folder / "task.avi", looking([(700, 200)], bias, 6), rate=30)


def run(root, model=None, camera=None, **options):
    """The summary's rows by recording, and how many faces the model was shown."""
    predictor = Predictor(model := model or Reader(), BrightSquares(), camera)
    study.run(predictor, root / "study", root / "study/results", **options)
    summary = read(root / "study/results/summary.csv")
    return {row["recording"]: row for row in summary}, sum(getattr(model, "batches", ()))


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*.*") if p.is_file()}


class Page(html.parser.HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_thirty_recordings_give_28_results_and_a_report_that_names_the_other_two(tmp_path):
    clip = write_video(tmp_path / "clip.avi", looking([(500, 300)], repeats=6), rate=30)
    for name in [*(f"p{i}/task.avi" for i in range(26)), f"=1+1/{SCRIPT}", "@SUM(A1).avi"]:
        (tmp_path / "study" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(clip, tmp_path / "study" / name)
    (tmp_path / "study/p3/<img src=x>.mp4").write_bytes(b"not a video")
    write_video(tmp_path / "study/nobody.avi", [squares()] * 3)
    summary, _ = run(tmp_path)

    results = tmp_path / "study/results"
    assert len(summary) == 30 and len(list(results.glob("gaze/**/*.csv"))) == 28
    failed = {name: row["problems"] for name, row in summary.items() if row["status"] != "ok"}
    assert failed == {
        "p3/<img src=x>.mp4": "the file is cut short, or is not a photo or a video",
        "nobody.avi": "no face was found in any frame",
    }
    assert summary[f"'=1+1/{SCRIPT}"]["person"] == "'=1+1"
    assert read(results / "gaze/@SUM(A1).avi.csv")[0]["source"] == "'@SUM(A1).avi"

    page = Page(results / "report.html")
    assert all(f"{name}: {why}" in page.text for name, why in failed.items())
    assert SCRIPT in page.text and str(tmp_path) not in page.text
    assert page.tags.count("svg") == 56
    assert {"script", "img", "image", "link", "iframe", "object"}.isdisjoint(page.tags)
    assert all(value[0] == "#" for name, value in page.attributes if name in ("href", "src"))
    assert not re.search(r"url\(|@import|data:|https?:", (results / "report.html").read_text())


def test_each_person_has_their_own_calibration_and_a_rerun_does_only_what_changed(tmp_path):
    people, gaze = tmp_path / "study", tmp_path / "study/results/gaze"
    enrol(people / "ada", bias=-30)
    enrol(people / "bob", bias=30)
    summary, _ = run(tmp_path)
    assert list(summary) == ["ada/task.avi", "bob/task.avi"]
    for name, row in summary.items():
        first = read(gaze / f"{name}.csv")[0]
        point = float(first["screen_x_px"]), float(first["screen_y_px"])
        assert point == pytest.approx((700, 200), abs=40)  # The bias alone is 240 px.
        assert float(row["accuracy_px"]) < 40 and row["accuracy_on"] == "validation dots"

    before = contents(people / "results")
    assert run(tmp_path) == (summary, 0) and contents(people / "results") == before
    write_video(people / "ada/task.avi", [*looking([(0, 0)], repeats=3), squares()])
    summary, shown = run(tmp_path, limits=study.Limits(rate_hz=5))
    assert shown == 3 and summary["ada/task.avi"]["problems"] == "over 20% of the data lost"
    assert [row["valid"] for row in read(gaze / "ada/task.avi.csv")] == ["1", "1", "1", "0"]
    assert run(tmp_path, annotated=True)[1] == 3 + 6
    assert (people / "results/annotated/bob/task.avi").exists()

    # A calibration that can no longer be made leaves angles, and nothing of the old one.
    (people / "bob/points.csv").write_text("start,end,x,y\n0,1,5,5\n")
    row = run(tmp_path)[0]["bob/task.avi"]
    assert row["status"] == "poor" and row["problems"].startswith("calibration failed: ")
    assert "screen_x_px" not in read(gaze / "bob/task.avi.csv")[0] and not row["accuracy_px"]
    assert not (people / "results/calibrations/bob.json").exists()
    with pytest.raises(UserError, match="holds a different run: its camera"):
        run(tmp_path, camera=FieldOfView(70))


def test_a_stopped_study_goes_on_to_the_same_results(tmp_path):
    class Stopping(Reader):
        def predict(self, images, batch_size=None):
            if len(self.batches) == 2:
                signal.raise_signal(signal.SIGTERM)
            return super().predict(images)

    for root in "broken", "whole":
        (tmp_path / root / "study").mkdir(parents=True)
        for i in range(4):
            write_video(tmp_path / root / f"study/{i}.avi", looking([(100 * i, 0)], repeats=4))
    with pytest.raises(Interrupted, match="same command"):
        run(tmp_path / "broken", Stopping())
    assert run(tmp_path / "broken")[1] == 8 and run(tmp_path / "whole")[1] == 16
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def test_the_layouts_and_what_is_refused(tmp_path):
    enrol(ada := tmp_path / "study/ada")
    (tmp_path / "study/bob").mkdir()
    (tmp_path / "study/bob/notes.txt").touch()
    (ada / "task.avi").unlink()
    found = [(p.name, [r.name for r in p.recordings]) for p in participants.find(ada.parent)]
    assert found == [("ada", ["ada/calibration.avi"]), ("bob", [])]
    (alone,) = participants.find(ada)
    assert alone.name == "ada" and len(alone.calibration) == 3

    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/summary.csv").touch()
    attempt = functools.partial(study.run, Predictor(Reader(), BrightSquares()))
    for folder, output, message in [
        (ada, ada, "for the results alone"),
        (ada, tmp_path / "theirs", "already holds other results"),
        (tmp_path / "study/bob", tmp_path / "new", "holds no videos"),
    ]:
        with pytest.raises(UserError, match=message):
            attempt(folder, output)


def test_a_calibration_holds_for_its_own_folder_at_any_depth(tmp_path):
    for name in "", "control/ada", "control/bob/day1", "control/bob/day2":
        enrol(tmp_path / "study" / name)
    for name in "cy/task.avi", "control/ada/more/task.avi", "control/ada/study.json", "control/a":
        (tmp_path / "study" / name).parent.mkdir(exist_ok=True)
        (tmp_path / "study" / name).write_text("{}")
    found = participants.find(tmp_path / "study")
    assert {p.name: (len(p.recordings), len(p.videos)) for p in found} == {
        "study": (1, 2),
        "control/ada": (2, 3),
        "control/bob/day1": (1, 2),
        "control/bob/day2": (1, 2),
        "cy": (1, 1),
    }
    assert all(path.parent == p.path for p in found for path in p.calibration)


def test_results_are_not_lost_to_another_study_or_a_removed_video(tmp_path, caplog):
    enrol(tmp_path / "study/a/ada")
    shutil.copytree(tmp_path / "study/a/ada", tmp_path / "bob")
    write_video(tmp_path / "study/a/ada/cropped.avi", looking([(0, 0)] * 3)[:, :, :120], rate=30)
    summary, _ = run(tmp_path)
    assert summary["a/ada/cropped.avi"]["problems"].startswith("not the shape of the calibration")
    assert "shape" not in summary["a/ada/task.avi"]["problems"]
    with pytest.raises(UserError, match="its study is 'study', not 'bob'"):
        study.run(
            Predictor(Reader(), BrightSquares()), tmp_path / "bob", tmp_path / "study/results"
        )
    (tmp_path / "study/a/ada/cropped.avi").unlink()
    assert len(run(tmp_path)[0]) == 1 and "cropped.avi.csv is of no recording" in caplog.text
    assert (tmp_path / "study/results/gaze/a/ada/cropped.avi.csv").exists()


def test_a_bystander_does_not_stand_in_for_the_participant(tmp_path):
    images = [squares(*lefts) for lefts in [(10,), (10,), (), (10,)]]
    for image in images:
        image[10:22, 130:142] = 255
    (tmp_path / "study").mkdir()
    write_video(tmp_path / "study/a.avi", images)
    assert "another face in 100%" in run(tmp_path)[0]["a.avi"]["problems"]
    found = read(tmp_path / "study/results/gaze/a.avi.csv")
    assert [row["box_width_px"] for row in found] == ["32.0", "32.0", "", "32.0"]


def test_whose_face_is_whose():
    leaning_in, beside, far_off = {0: 400, 1: 150}, {1: 150, 2: 155}, {3: 60}
    widths = [leaning_in] * 3 + [{1: 150}] * 9 + [beside, {2: 155}, {}, far_off, {4: 140}]
    assert participants.own_faces(widths) == {1, 4}


def written(path, found, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(table.header(columns) + table.encode(found, columns))
    return path


@pytest.mark.parametrize("screen", [None, SCREEN])
def test_the_figures_of_a_known_recording(tmp_path, screen):
    # Steps of one degree at 25 Hz, a saccade each second, and 0.4 s of shut eyes.
    frame = np.arange(100)
    degrees = np.column_stack([frame // 25 % 2 * 10, frame % 2 - 10])
    found = rows(Scripted(degrees, 0.33 * (frame // 10 != 6)), rate=25, screen=screen)
    samples = quality.read(written(tmp_path / "a.csv", found, list(found[0])), bool(screen))
    figures = dataclasses.asdict(quality.measure(samples, screen))
    expected = {"precision_deg": 1, "data_loss": 0.1, "blinks": 0.1, "no_face": 0, "rate_hz": 25}
    expected |= {"valid_rate_hz": 22.5, "longest_gap_s": 0.4, "duration_s": 4}
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=0.01)


def test_a_hole_in_the_video_is_lost_data():
    times = np.r_[0:30, 70:100] / 10
    valid, points = np.ones(60, bool), np.zeros((60, 2))
    samples = quality.Samples(times, valid, 0 * valid, valid, points, points, None)
    figures = quality.measure(samples, None)
    assert (figures.data_loss, figures.rate_hz, figures.longest_gap_s) == pytest.approx((0.4, 6, 4))
    trace = charts.trace(samples, charts.Axes.of(samples, False, None))
    assert re.search(r'class="smooth" d="([^"]*)"', trace)[1].count("M") == 2
    assert re.search(r'class="lost" d="M216 \d+H456"', trace)


def test_charts_show_where_the_gaze_was_and_stay_small():
    count = 100_000
    points = np.random.default_rng(0).normal((1500, 200), 20, (count, 2))
    valid = np.arange(count) < count / 2
    points[~valid] = np.nan
    samples = quality.Samples(np.arange(count) / 30, valid, 0 * valid, valid, points, points, None)
    axes = charts.Axes.of(samples, True, (2000, 1000))
    darkest = re.findall(r' d="M([\d ]+)z"', charts.heatmap(samples, axes))[-1]
    middle = np.array(darkest.split(), float).reshape(-1, 2).mean(axis=0)
    assert middle / (600, 300) == pytest.approx((0.75, 0.2), abs=0.02)
    trace = charts.trace(samples, axes)
    start, stop = re.search(r'class="lost" d="M(\d+) \d+H(\d+)"', trace).groups()
    assert int(stop) - int(start) == pytest.approx(290, abs=2) and len(trace) < 25_000


@pytest.mark.peers
def test_the_command_adapts_to_each_person_once_and_keeps_no_face(ruda, samples, yunet, tmp_path):
    (tmp_path / "study/ada").mkdir(parents=True)
    shutil.copy(samples / "videos/two-faces.gif", tmp_path / "study/ada")
    start, results = pathlib.Path(__file__).parent / "fixtures/v2/model", tmp_path / "results"
    options = [f"--input={tmp_path}/study", f"--output={results}", f"--detector={yunet}"]
    options += [f"--model={start}", "--config.adapt.images=8", "--config.adapt.steps=2"]
    options += ["--config.adapt.guard=False", "--config.adapt.report=False"]
    assert "Add --adapt" in ruda("study", *options, fails=True).stderr
    assert "0 failed" in ruda("study", *options, "--adapt").stdout
    assert models.load(results / "models/ada").history[-1]["action"] == "adapt"
    assert not list(results.rglob("*.tfrecord*"))
    assert "adaptation" not in read(results / "summary.csv")[0]["problems"]
    again = ruda("study", *options, "--adapt").stderr
    assert "Adapting" not in again and "Predicting" not in again


@pytest.mark.peers
def test_the_documented_lines_find_the_fixations_in_pymovements(tmp_path, monkeypatch):
    pytest.importorskip("pymovements")
    # Three looks of 1.5 s, after 4 s of shut eyes, and with a blink at the end of the second.
    degrees = np.repeat([[0, 0], [-15, -15], [12, -10], [-10, -20]], [120, 45, 45, 45], axis=0)
    openings = np.repeat([0, 0.33, 0, 0.33], [120, 85, 5, 45])
    noisy = degrees + np.random.default_rng(0).normal(0, 1, degrees.shape)
    found = rows(Scripted(noisy, openings), screen=SCREEN)
    written(tmp_path / "results/gaze/ada/task.mp4.csv", found, list(found[-1]))
    page = (pathlib.Path(__file__).parents[1] / "docs/study.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["fixations"]["area"].to_list() == ["left", "right", "left"]
    onsets = names["fixations"]["onset"].to_numpy()
    np.testing.assert_allclose(onsets, [4000, 5500, 7000], atol=40)


def test_one_frame_or_shut_eyes_throughout_still_make_a_report(tmp_path):
    (tmp_path / "study").mkdir()
    write_video(tmp_path / "study/a.avi", [squares(64)])
    write_video(tmp_path / "study/b.avi", [squares(64)] * 4, rate=30)
    summary, _ = run(tmp_path, Scripted(np.zeros((5, 2)), [0.3, 0, 0, 0, 0]))
    assert summary["a.avi"]["rate_hz"] == "" and summary["b.avi"]["data_loss"] == "1.000"
    assert not re.search(r"\bnan\b", (tmp_path / "study/results/report.html").read_text())
