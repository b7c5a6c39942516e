"""No result is lost or overwritten, and no row or folder is dropped.

RUDA_LONG=1 stops `ruda predict` over 30 files with each of three signals, instead of one kill.
"""

import dataclasses
import errno
import functools
import gc
import io
import os
import pathlib
import random
import shutil
import signal
import subprocess
import sys
import time
import tracemalloc

import jax
import numpy as np
import PIL.Image
import pytest
import safetensors.numpy
import tiny
from filming import BrightSquares, FakeWebcam, squares, write_video
from test_predict import Constant, read

import ruda_jax
from ruda_jax import data, models, training
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import reader
from ruda_jax.data_prep.media import write_spread
from ruda_jax.errors import Interrupted, UserError
from ruda_jax.experiments import comparisons
from ruda_jax.io import files, signals
from ruda_jax.io.media import find_media
from ruda_jax.io.resize import letterbox, resize_face
from ruda_jax.io.tables import Table
from ruda_jax.models import fast, state_dicts
from ruda_jax.prediction import Predictor, load_screen, outputs, table
from ruda_jax.training import methods, selection

FACES = data.open_dataset(tiny.FACES)


def photos(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        PIL.Image.fromarray(squares(10 + 3 * index)).save(folder / f"{index}.png")
    return folder


def predict(media, output, annotated=None, skip=False, model=None, **request):
    """Returns how many faces the network was given."""
    predictor = Predictor(model := model or Constant(), BrightSquares())
    outputs.write_media(predictor, find_media(media), str(output), request, annotated, skip)
    return sum(model.batches)


class Failing(Constant):
    def __init__(self, batch, fail):
        super().__init__()
        self.batch, self.fail = batch, fail

    def predict(self, images, batch_size=None):
        if len(self.batches) == self.batch:
            self.fail()
        return super().predict(images, batch_size)


def full_disk():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@pytest.mark.parametrize("cure", ["replace", "remove", "skip"])
def test_a_bad_file_costs_no_other_files_rows(tmp_path, cure):
    media, output = photos(tmp_path / "in", 5), tmp_path / "gaze.csv"
    (media / "3.png").write_text("not a picture")
    with pytest.raises(UserError, match=r"3\.png.*rows so far"):
        predict(media, output, tmp_path / "run-2024.05")
    assert len(read(tmp_path / "gaze.csv.unfinished/rows.csv")) == 3 and not output.exists()
    if cure == "replace":
        PIL.Image.fromarray(squares(50)).save(media / "3.png")
        PIL.Image.fromarray(squares(10, 90)).save(media / "1.png")  # Its rows are now stale.
    elif cure == "remove":
        (media / "3.png").unlink()
    redone = predict(media, output, tmp_path / "run-2024.05", skip=cure == "skip")
    assert redone == (4 if cure == "replace" else 1)
    predict(media, tmp_path / "unbroken.csv", tmp_path / "unbroken", skip=True)
    assert output.read_bytes() == (tmp_path / "unbroken.csv").read_bytes()
    drawn = [
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ("run-2024.05", "unbroken")
    ]
    assert drawn[0] == drawn[1] and not list(tmp_path.glob("*.unfinished"))


@pytest.mark.parametrize(
    "fail", [full_disk, *(functools.partial(signal.raise_signal, n) for n in signals.SIGNALS)]
)
def test_a_stop_costs_only_the_file_in_hand(tmp_path, fail):
    media, output = photos(tmp_path / "in", 5), tmp_path / "gaze.csv"
    with pytest.raises((UserError, Interrupted), match="rows so far"):
        predict(media, output, model=Failing(3, fail), option=1)
    for name, torn in ("rows.csv", b"3.png,0,,"), ("done.jsonl", b'["3.png", "1'):
        with open(tmp_path / "gaze.csv.unfinished" / name, "ab") as file:
            file.write(torn)
    with pytest.raises(UserError, match=r"its option is 1, not 2.*--output"):
        predict(media, output, option=2)
    assert predict(media, output, option=1) == 2
    predict(media, tmp_path / "unbroken.csv")
    assert output.read_bytes() == (tmp_path / "unbroken.csv").read_bytes()


def test_a_stopped_runs_draft_is_not_more_input(tmp_path, monkeypatch):
    media = photos(tmp_path / "in", 2)
    monkeypatch.setattr(shutil, "move", lambda *_: full_disk())
    with pytest.raises(UserError, match="rows so far"):
        predict(media, media / "gaze.csv", tmp_path / "drawn")
    assert [each.name for each in find_media(media)] == ["0.png", "1.png"]


def test_a_dataset_goes_on_from_its_last_piece(tmp_path, monkeypatch):
    seen = []

    def rows(model, faces, uncertainty):
        seen.append(len(faces))
        return full_disk() if len(seen) == 3 else ({"id": name} for name in faces.ids)

    monkeypatch.setattr(outputs, "_FACES_PER_PIECE", 10)
    monkeypatch.setattr(table, "dataset_rows", rows)
    output = f"{tmp_path}/a.csv"
    write = functools.partial(outputs.write_dataset, Constant(), FACES, output, {}, False)
    with pytest.raises(UserError, match="No space"):
        write()
    write()
    assert seen == [10, 10, 10, 10, 7]
    assert [row["id"] for row in read(tmp_path / "a.csv")] == FACES.ids


def test_no_run_overwrites_another(tmp_path):
    media, output = photos(tmp_path / "in", 2), tmp_path / "gaze.csv"

    def second_run():
        with pytest.raises(UserError, match="another run is writing"):
            predict(media, output)
        output.write_text("a live run's")

    with pytest.raises(UserError, match="already exists"):
        predict(media, output, model=Failing(1, second_run))
    assert output.read_text() == "a live run's"

    theirs = tmp_path / "drawn/1.png"
    with pytest.raises(UserError, match="already exists"):
        predict(media, tmp_path / "b.csv", theirs.parent, model=Failing(1, theirs.touch))
    assert theirs.read_bytes() == b""


@pytest.mark.parametrize("number", signals.SIGNALS)
def test_a_live_run_has_every_row_on_disk_at_once(tmp_path, monkeypatch, number):
    output, on_disk = tmp_path / "gaze.csv", []

    def on_read(count):
        on_disk.append(len(read(output)) if output.exists() else 0)
        if count == 4:
            signal.raise_signal(number)

    FakeWebcam(monkeypatch, squares(60), on_read)
    predict(0, output, tmp_path / "drawn.mp4")
    assert on_disk == [0, 1, 2, 3] and len(read(output)) == 3
    assert len(list(find_media(tmp_path / "drawn.mp4")[0].frames())) == 3


def slow_command(*arguments):
    """`ruda predict` with stand-ins, whose network says when it starts on a batch."""
    from ruda_jax.cli import media_flags, model_flag

    class Slow(Constant):
        def __repr__(self):
            return "Slow()"

        def predict(self, images, batch_size=None):
            print("batch", flush=True)
            time.sleep(0.03)
            return images.mean(axis=(1, 2))[:, :2] / 1000

    model_flag.ModelFlag.load = lambda _: Slow()
    media_flags.resolve = lambda _: {"detector": BrightSquares()}
    tiny.ruda("predict", *arguments)


def test_a_killed_command_ends_with_the_results_of_an_unbroken_one(tmp_path):
    count = 30 if tiny.LONG else 8
    stops = [signal.SIGKILL, signal.SIGTERM, signal.SIGINT] * 2 if tiny.LONG else [signal.SIGKILL]
    media, chance = photos(tmp_path / "in", count - 1), random.Random(0)
    write_video(media / "2.avi", [squares(20), squares(24)])

    def start(name, annotated, logs):
        options = f"--input={media}", f"--output={tmp_path}/{name}.csv", f"--annotated={annotated}"
        return tiny.Process(tmp_path / logs, slow_command, *options)

    assert start("unbroken", tmp_path / "drawn", "logs").wait() == 0
    batches = 0
    for turn, stop in enumerate(stops):
        process, said = start("broken", media / "drawn", str(turn)), tmp_path / f"{turn}/stdout"
        while not said.exists() or said.read_text().count("batch") < 3:
            assert process.alive(), (process.wait(), process.stderr)
            time.sleep(0.002)
        time.sleep(chance.uniform(0, 0.04))
        process.signal(stop)
        assert process.wait() in (-signal.SIGKILL, 128 + stop, 0), process.stderr
        batches += process.stdout.count("batch")
    if not (tmp_path / "broken.csv").exists():  # On a busy machine, the signal may come too late.
        process = start("broken", media / "drawn", "logs")
        assert process.wait() == 0, process.stderr
        assert count <= batches + process.stdout.count("batch") <= count + len(stops)
    assert (tmp_path / "broken.csv").read_bytes() == (tmp_path / "unbroken.csv").read_bytes()
    assert len(read(tmp_path / "broken.csv")) == count + 1
    assert len(files.walk(media / "drawn")) == len(files.walk(tmp_path / "drawn")) == count


@pytest.mark.parametrize(
    ("output", "annotated", "message"),
    [("x.jpg", "in/../x.jpg", "other than --output"), ("dir/", "a", "is a folder")],
)
def test_outputs_that_clash_are_refused(tmp_path, output, annotated, message):
    media = photos(tmp_path / "in", 1)
    options = f"--output={tmp_path}/{output}", f"--annotated={tmp_path}/{annotated}"
    process = tiny.Process(tmp_path / "logs", slow_command, f"--input={media}", *options)
    assert process.wait() == 1 and message in process.stderr
    assert sorted(os.listdir(tmp_path)) == ["in", "logs"]


def test_one_persons_screen_is_not_silently_given_to_others(tmp_path, caplog):
    for name in "ada", "bob":
        photos(tmp_path / "in" / name, 1)
    options = f"--input={tmp_path}/in", f"--output={tmp_path}/a.csv", "--screen=ada.json"
    process = tiny.Process(tmp_path / "logs", slow_command, *options)
    assert process.wait() == 1 and "ada/ and bob/" in process.stderr

    screen = load_screen(tiny.FIXTURES / "v1/screen.json")
    predictor = Predictor(Constant(), BrightSquares(), screen=screen)
    for count in 0, 2:
        video = write_video(tmp_path / "a.avi", [squares(10)] + [squares(10, 90)] * count)
        assert "holds for one person" not in caplog.text
        outputs.write_media(predictor, find_media(video), f"{tmp_path}/{count}.csv", {})
    assert "holds for one person, but 2 frames show several" in caplog.text


@pytest.mark.parametrize("options", [[], ["--crop=box"]])
def test_prepare_asks_for_a_crop_that_it_cannot_know(tmp_path, options):
    listed = photos(tmp_path / "in", 1) / "a.csv"
    listed.write_text("image,yaw_deg,pitch_deg\n0.png,10,5\n")
    paths = f"--input={listed}", f"--output={tmp_path}/faces"
    process = tiny.Process(tmp_path / "logs", tiny.ruda, "prepare", "csv", *paths, *options)
    assert process.wait() == 0 and ("pass --crop" in process.stderr) == (not options)
    assert data.open_dataset(tmp_path / "faces").crop.kind == ("box" if options else "unknown")


def test_ctrl_c_inside_a_collectors_callback_still_stops():
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGINT)

    with pytest.raises(Interrupted), signals.interrupting(signal.SIGINT):
        gc.callbacks.append(callback)
        gc.collect(0)
        for _ in range(1000):
            time.sleep(0.01)


def test_ctrl_c_lets_a_library_finish_loading(tmp_path, monkeypatch):
    (tmp_path / "loading.py").write_text("import signal; signal.raise_signal(signal.SIGINT)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Interrupted), signals.interrupting(signal.SIGINT):
        __import__("loading")
        for _ in range(1000):
            time.sleep(0.01)
    assert sys.modules.pop("loading")


def test_linked_folders_are_followed_once_and_a_report_is_no_photo(tmp_path):
    root = photos(tmp_path / "in/real", 1).parent
    photos(tmp_path / "elsewhere", 1)
    links = {"a": "in/real", "b": "elsewhere", "c": "elsewhere", "real/loop": "in", "up": "."}
    for name, target in links.items():
        (root / name).symlink_to(tmp_path / target)
    (root / "work").mkdir()
    for name in "work/run.json", "work/report.png", "report.png":
        (root / name).touch()
    assert [each.name for each in find_media(root)] == ["b/0.png", "real/0.png", "report.png"]


def test_faces_are_cut_through_links_and_once_though_the_work_folder_is_among_them(tmp_path):
    root, detector = photos(tmp_path / "in", 1), BrightSquares()
    (root / "linked").symlink_to(photos(tmp_path / "elsewhere", 1))
    for _ in range(2):
        detector.calls = 0
        write_spread(root, root / "work/target", 5, XGAZE_CROP, 32, detector=detector)
        (root / "work/run.json").touch()
        shutil.copy(root / "0.png", root / "work/report.png")
    ids = data.open_dataset(root / "work/target").ids
    assert [name.split(".")[0] for name in ids] == ["0", "linked/0"] and not detector.calls


@pytest.mark.parametrize(
    "first", ['"a.png,1,2', 'a.png,1,"2', 'a.png,1,2,"blinked', 'a.png,1,2,,"stray']
)
@pytest.mark.parametrize("last", ["z.png,1,2", 'z.png,1,2,"late"'])
def test_an_open_quote_is_refused_at_its_line(tmp_path, first, last):
    path, columns = tmp_path / "a.csv", {name: name for name in ("image", "yaw", "pitch")}
    path.write_text(f"image,yaw,pitch,note\n{first}\nb.png,1.5,-2\n{last}\n")
    with pytest.raises(UserError, match="line 2: a quote is left open"):
        list(Table(path, columns))
    path.write_text(f'image,yaw,pitch,note\na.png,1,2,"dim,\ntired, late, 2 lamps"\n{last}\n')
    assert [row.where[-6:] for row in Table(path, columns)] == ["line 2", "line 4"]


def test_an_empty_choice_is_not_everything():
    for choice in {"ids": []}, {"subjects": set()}:
        with pytest.raises(UserError, match="is empty"):
            data.open_dataset(tiny.FACES, **choice)


def test_adapted_faces_are_known_at_another_size(tmp_path):
    faces = selection.draw(FACES, 20, seed=0)
    model = dataclasses.replace(models.load(tiny.MODEL), history=(selection.describe_drawn(faces),))
    images = [resize_face(FACES[row]["image"], 21) for row in range(len(FACES))]
    for name, order, expected in ("same", images, faces.ids), ("others", images[::-1], []):
        data.write_samples(map(data.Sample, order, FACES.ids), tmp_path / name)
        assert selection.adaptation_ids(model, data.open_dataset(tmp_path / name)) == expected


def test_a_folder_refuses_another_factory(tmp_path, monkeypatch):
    def factory(rate):
        return lambda settings, steps: dataclasses.replace(methods.cgda(settings, steps), ema=rate)

    monkeypatch.setattr("ruda_jax.training.loop.fit", lambda run, model, *_: model)
    adapt = functools.partial(training.adapt, tiny.config(), tmp_path, models.load(tiny.MODEL))
    adapt(factory(0.5))
    adapt(factory(0.5))
    for other in factory(0.9), None, comparisons.find("rsd"):
        with pytest.raises(UserError, match="its factory is"):
            adapt(other)
    assert not any(methods.identity(each, name) for name, each in comparisons.METHODS.items())


def test_factories_that_are_objects_are_told_apart():
    @dataclasses.dataclass(frozen=True)
    class Factory:
        rate: float

        def one(self, settings, steps): ...

        def other(self, settings, steps):
            return self.rate

    factories = Factory(0.5), Factory(0.9), Factory(0.5).one, Factory(0.9).one, Factory(0.5).other
    identities = [methods.identity(each, "cgda") for each in (*factories, Factory(0.5).one)]
    assert len(set(identities)) == 5 and identities[2] == identities[5]


@pytest.mark.parametrize("mistake", ["source", "workdir"])
def test_adapt_refuses_before_it_writes(tmp_path, mistake):
    model = pathlib.Path(shutil.copytree(tiny.MODEL, tmp_path / "model"))
    changes, message = {
        "source": ({"source": tiny.FACES}, "does not read --config.source"),
        "workdir": ({"target": photos(tmp_path / "in", 1)}, "already holds other results"),
    }[mistake]
    process = tiny.Process(tmp_path, tiny.ruda, *tiny.command("adapt", model, model, **changes))
    assert process.wait() == 1 and message in process.stderr
    assert sorted(os.listdir(model)) == ["model.json", "weights.safetensors"]


def test_weights_of_a_user_with_no_name(tmp_path, monkeypatch):
    safetensors.numpy.save_file({"a": np.ones(2, "f")}, tmp_path / "a.safetensors")
    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", {}.__getitem__)
    assert state_dicts.read(tmp_path / "a.safetensors").state["a"].tolist() == [1, 1]


def test_a_dataset_and_standard_output_as_on_windows(monkeypatch):
    expected = FACES[5]["image"]
    monkeypatch.delattr(os, "pread")
    monkeypatch.setattr(reader, "_MOST_OPEN_SHARDS", 0)
    np.testing.assert_array_equal(data.open_dataset(tiny.FACES)[5]["image"], expected)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "cp1252", newline="\r\n"))
    with table.writing("-", ["source"]) as write:
        write({"source": "視線.png"})
    assert sys.stdout.buffer.getvalue() == "source\n視線.png\n".encode()


def test_litter_leaves_a_folder_empty_and_photos_are_not_to_be_removed(tmp_path):
    for name in ".DS_Store", "Thumbs.db", ".partial-0a1b2c3d.json":
        (tmp_path / name).touch()
    files.refuse_existing(tmp_path)
    with pytest.raises(UserError, match=r"already exists\. Choose another name\.$"):
        data.write_samples([data.Sample(squares(), "a")], photos(tmp_path, 1))


def test_help_into_a_closed_pipe_is_quiet():
    closed, pipe = os.pipe()
    os.close(closed)
    command = [sys.executable, "-m", "ruda_jax", "--help"]
    assert subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE).stderr == b""
    os.close(pipe)


def test_a_long_strip_is_shrunk_before_it_is_padded():
    strip = np.full((40, 8000, 3), 200, np.uint8)
    tracemalloc.start()
    square, (_, peak) = letterbox(strip, 200), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < strip.nbytes and square.shape == (200, 200, 3)
    assert (square[99] == 200).all() and square.sum() == square[99].sum()


def test_samples_may_have_pil_images_and_numbers_as_names(tmp_path):
    image = PIL.Image.fromarray(FACES[0]["image"])
    data.write_samples([data.Sample(image, n, n + 7) for n in (0, 1)], tmp_path, lossless=True)
    for choice in 8, [8]:
        (face,) = data.open_dataset(tmp_path, subjects=choice)
        assert (face["id"], face["subject"]) == ("1", "8")
        np.testing.assert_array_equal(face["image"], image)


@pytest.mark.parametrize("size", [10, 11])
def test_a_gpu_pools_any_size_without_select_and_scatter(size):
    """XLA may refuse that operation when asked for repeatable results."""
    rng = np.random.default_rng(size)
    images, kernel = rng.random((2, size, size, 3), "f"), rng.normal(size=(7, 7, 3, 4)).astype("f")

    def pooled(platform):
        def total(kernel):
            return (fast.convolve_and_pool(images, kernel, fast.Backend(platform))[1] ** 2).sum()

        return jax.jit(jax.value_and_grad(total))

    assert "select_and_scatter" not in str(jax.make_jaxpr(pooled("gpu"))(kernel))
    for ours, plain in zip(pooled("gpu")(kernel), pooled("plain")(kernel), strict=True):
        np.testing.assert_allclose(ours, plain, rtol=1e-4, atol=1e-3)


def test_the_documented_names_exist():
    assert ruda_jax.__version__[0].isdigit() and "Frame" in ruda_jax.prediction.__all__
