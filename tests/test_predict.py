"""From frames to gaze: the predictor, its outputs, calibration and their commands."""

import csv
import signal
import weakref

import jax
import numpy as np
import PIL.Image
import pytest
from filming import (
    BrightSquares,
    DotReader,
    FakeWebcam,
    KnownFace,
    StandIn,
    degrees_between,
    film,
    person,
    pinhole,
    squares,
    unit,
    write_video,
)

from ruda_jax import models
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import Sample, open_dataset, write_samples
from ruda_jax.errors import UserError
from ruda_jax.faces.normalisation import to_vector
from ruda_jax.io.media import Frame, find_media, until_interrupted
from ruda_jax.prediction import (
    Camera,
    Detector,
    FieldOfView,
    Predictor,
    annotation,
    calibrate,
    calibration,
    load_screen,
    save_screen,
    table,
)
from ruda_jax.prediction.uncertainty import uncertainty

INTRINSICS = pinhole(1280, 720, 1000)
ASIDE = person((190, -70, 520), (0.2, 0.35, -0.9), roll_deg=25)


class Constant(StandIn):
    """A model that always gives one answer, and notes the size of each batch."""

    crop, labels, network, variables = XGAZE_CROP, "rotated", models.Network(image_size=16), {}

    def __init__(self, angles=(0.0, 0.0), trained_angle_deg=0):
        self.angles, self.trained_angle_deg, self.batches = angles, trained_angle_deg, []

    def predict(self, images, batch_size=None):
        self.batches.append(len(images))
        return np.tile(self.angles, (len(images), 1))


def read(path):
    with open(path, encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    network, folder = models.Network("resnet8", 4, 32), tmp_path_factory.mktemp("model")
    rng = np.random.default_rng(0)
    variables = jax.tree.map(
        lambda x: rng.uniform(-0.2, 0.3, x.shape).astype("f"), network.shapes()
    )
    variables["batch_stats"] = jax.tree.map(np.ones_like, variables["batch_stats"])
    models.save(models.Model(network, variables, XGAZE_CROP), folder)
    return folder


@pytest.mark.parametrize("detected", [False, True])
def test_a_tilted_face_off_centre_gives_the_true_gaze(request, detected):
    detector = (
        Detector(request.getfixturevalue("yunet")) if detected else KnownFace(ASIDE, INTRINSICS)
    )
    (gaze,) = Predictor(DotReader(), detector, Camera(INTRINSICS)).image(film(ASIDE, INTRINSICS))
    assert degrees_between(ASIDE.gaze, -ASIDE.position) > 25
    assert degrees_between(gaze.vector, ASIDE.gaze) < 1
    assert degrees_between(gaze.face.origin, ASIDE.position) < 1
    # Leaving out the inverse normalisation, or reversing it, would be far off.
    seen = to_vector(gaze.model_angles)
    for wrong in (seen, gaze.face.normalisation.rotation @ seen):
        assert degrees_between(wrong, ASIDE.gaze) > 15


def test_rows_give_the_gaze_in_the_real_camera():
    predictor = Predictor(Constant(), KnownFace(ASIDE, INTRINSICS), Camera(INTRINSICS))
    (row,) = table.media_rows(next(predictor.frames([Frame(np.zeros((720, 1280, 3), "u1"))])))
    # A prediction of zero looks into the lens: from the right and above, that is left and down.
    vector = [float(row[f"gaze_{axis}"]) for axis in "xyz"]
    assert vector == pytest.approx(-unit(ASIDE.position), abs=1e-4)
    assert float(row["yaw_deg"]) == pytest.approx(np.degrees(np.arctan(190 / 520)), abs=0.01)
    assert float(row["pitch_deg"]) == pytest.approx(-7.206, abs=0.01)


def test_a_model_of_scaled_labels_is_unscaled():
    # Sugano's form multiplies the vector's depth by 600 mm over the distance.
    model = Constant((np.arctan(np.tan(np.radians(20)) * 450 / 600), 0))
    model.labels = "scaled"
    detector = KnownFace(person((0, 0, 450), (0, 0, -1)), INTRINSICS)
    (gaze,) = Predictor(model, detector, Camera(INTRINSICS)).image(np.zeros((720, 1280, 3), "u1"))
    assert np.degrees(gaze.angles) == pytest.approx([20, 0], abs=0.01)


def test_a_pil_picture_is_read_as_it_is_shown():
    picture = PIL.Image.fromarray(np.rot90(squares(10))).convert("L")
    picture.getexif()[0x0112] = 6
    (gaze,) = Predictor(Constant(), BrightSquares()).image(picture)
    assert gaze.face.detection.centre == pytest.approx([25.5, 55.5])


@pytest.mark.parametrize("image", [squares(10) / 255, PIL.Image.new("I;16", (64, 64)), "face.jpg"])
def test_pictures_of_another_type_are_refused(image):
    predictor = Predictor(Constant(), BrightSquares())
    with pytest.raises(UserError, match="uint8 RGB"):
        predictor.image(image)
    with pytest.raises(UserError, match=r"Frame\(rgb\)"):
        list(predictor.frames([image]))


def test_a_detector_may_be_a_path(yunet):
    assert Predictor(Constant(), str(yunet)).image(squares()) == []


def test_a_screen_is_refused_for_what_may_be_several_people(tmp_path):
    for name in ("photos/ada/1.png", "photos/ada/2.png", "photos/bob/1.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        PIL.Image.fromarray(squares()).save(tmp_path / name)
    calibration.refuse_several_people(find_media(tmp_path / "photos/ada"))
    with pytest.raises(UserError, match="ada/ and bob/"):
        calibration.refuse_several_people(find_media(tmp_path / "photos"))


def test_frames_stream_in_order_in_full_batches_and_are_let_go():
    model, alive = Constant(), weakref.WeakSet()

    def frames():
        for index in range(200):
            alive.add(frame := Frame(squares(*(10, 90)[: index % 3]), "a", index, index / 10))
            yield frame

    for index, prediction in enumerate(Predictor(model, BrightSquares()).frames(frames())):
        assert (prediction.frame.index, len(prediction.gazes)) == (index, index % 3)
        assert len(alive) < 60
    assert set(model.batches[:-1]) <= {15, 16}


def test_uncertainty_is_zero_only_for_a_model_that_turns_with_the_image():
    intrinsics = pinhole(224, 224, 960)
    face = film(person((0, 0, 600), (0.4, 0.3, -0.87)), intrinsics)
    assert uncertainty(DotReader(), [face]) < 0.5
    # For a small fixed answer, the views lie on an arc of that radius.
    arc = np.exp(1j * np.radians(np.linspace(-45, 45, 8)))
    assert uncertainty(Constant((0.1, 0), 45), [face]) == pytest.approx(5.73 * arc.std(), rel=0.01)


@pytest.mark.parametrize(("trained", "limit"), [(0, 10), (15, 15), (90, 45)])
def test_uncertainty_turns_no_further_than_the_model_was_trained(trained, limit):
    arc = np.exp(1j * np.radians(np.linspace(-limit, limit, 8)))
    spread = uncertainty(Constant((0.1, 0), trained), [np.zeros((16, 16, 3), np.uint8)])
    assert spread == pytest.approx(5.73 * arc.std(), rel=0.01)


@pytest.mark.parametrize("name", ["=1+1.png", "+a.png", "-a.png", "@a.png", "\t=a.png"])
def test_a_name_like_a_formula_stays_text(name):
    (prediction,) = Predictor(Constant(), BrightSquares()).frames([Frame(squares(), name)])
    assert table.media_rows(prediction) == [{"source": f"'{name}", "frame": "0"}]


def test_a_failed_run_leaves_no_files(tmp_path):
    (tmp_path / "in").mkdir()
    PIL.Image.fromarray(squares(60)).save(tmp_path / "in/a.png")
    (tmp_path / "in/b.png").write_text("not a picture")
    predictor = Predictor(Constant(), BrightSquares())
    with pytest.raises(UserError, match=r"b\.png"), table.writing(tmp_path / "a.csv", ["source"]):
        list(predictor.media(tmp_path / "in"))
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    assert len(list(predictor.media(tmp_path / "in", skip_unreadable=True))) == 1


def test_the_arrow_of_an_annotated_video_points_along_the_gaze(tmp_path):
    recordings = find_media(write_video(tmp_path / "a.avi", [squares(64)] * 3))
    predictions = Predictor(Constant((0.5, 0)), BrightSquares()).media(recordings)
    list(annotation.saving(predictions, recordings, annotation.plan(recordings, tmp_path / "b")))
    frames = list(find_media(tmp_path / "b/a.avi")[0].frames())
    green = frames[0].image[..., 1].astype(int) - frames[0].image[..., 0] > 60
    assert len(frames) == 3 and green[:, 30:55].any() and not green[:, 105:].any()
    for taken, message in [("b", "already exists"), ("c.jpg", "must end in")]:
        with pytest.raises(UserError, match=message):
            annotation.plan(recordings, tmp_path / taken)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_webcam_recording_after_a_whole_frame(monkeypatch, number):
    FakeWebcam(monkeypatch, squares(60), lambda count: count == 4 and signal.raise_signal(number))
    predictions = Predictor(Constant(), BrightSquares()).media(0)
    assert len(list(until_interrupted(predictions))) == 3
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_dataset_gives_the_models_own_angles(tiny, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(18, 32, 32, 3), dtype=np.uint8)
    write_samples([Sample(x, f"={i}") for i, x in enumerate(images)], tmp_path, lossless=True)
    model = models.load(tiny)
    rows = list(table.dataset_rows(model, open_dataset(tmp_path), with_uncertainty=True))
    angles = [(float(row["yaw_deg"]), float(row["pitch_deg"])) for row in rows]
    np.testing.assert_allclose(angles, np.degrees(model.predict(images)), atol=1e-3)
    assert rows[17]["id"] == "'=17" and list(rows[17]) == table.dataset_columns(True)


class TestCalibration:
    """A square at the frame's centre whose green and blue say where it looks."""

    class Reader(Constant):
        def predict(self, images, batch_size=None):
            return (images[:, 8, 8, 1:] - 128.0) / 400

    POINTS = tuple((x, y) for x in (0, 500, 1000) for y in (0, 300, 600))

    @pytest.fixture
    def recorded(self, tmp_path):
        frames = []
        for x, y in self.POINTS:
            frames.append(squares(64))
            frames[-1][..., 1:] = 128 + (x - 500) / 6, 128 - y / 6
        (tmp_path / "photos").mkdir()
        for index, frame in enumerate(frames):
            PIL.Image.fromarray(frame).save(tmp_path / f"photos/={index}.png")
        write_video(tmp_path / "a.avi", [*np.repeat(frames, 2, axis=0), squares()])
        return Predictor(self.Reader(), BrightSquares())

    @pytest.mark.parametrize(
        ("media", "header", "row"),
        [
            ("a.avi", "frame,screen_x_px,screen_y_px", "{frame},{x},{y}"),
            ("a.avi", "Session 1\r\n\r\nTime (s);X;Y", "{time};{x};{y}\r"),
            ("photos", "y\tx\tFile", "{y}\t{x}\t'={index}.PNG"),
        ],
    )
    def test_gives_back_the_points(self, recorded, tmp_path, media, header, row):
        rows = [
            row.format(index=i, frame=2 * i + 1, time=f"{i / 5}".replace(".", ","), x=x, y=y)
            for i, (x, y) in enumerate(self.POINTS)
        ]
        (tmp_path / "points.csv").write_text("\n".join([header, *reversed(rows)]))
        fit = calibrate(recorded, tmp_path / media, tmp_path / "points.csv")
        save_screen(fit, recorded, tmp_path / "screen.json")
        recorded.screen = load_screen(tmp_path / "screen.json", recorded)
        rows = [table.media_rows(each)[0] for each in recorded.media(tmp_path / "photos")]
        pixels = [(float(row["screen_x_px"]), float(row["screen_y_px"])) for row in rows]
        np.testing.assert_allclose(pixels, self.POINTS, atol=25)

        other = Predictor(self.Reader(), BrightSquares(), FieldOfView(80))
        with pytest.raises(UserError, match="another --camera"):
            load_screen(tmp_path / "screen.json", other)
        assert not recorded.screen.loose_box
        recorded.model.labels = "scaled"
        with pytest.raises(UserError, match="another model label form"):
            load_screen(tmp_path / "screen.json", recorded)

    @pytest.mark.parametrize(
        ("last", "message"),
        [
            ("99,5,5,", "line 11: a.avi ends before"),
            ("1.5,5,5,", "line 11: frame must be a whole"),
            (",5,5,", "line 11 needs a frame"),
            ("1,five,5,", "line 11, column screen_x_px"),
            ("1,1.820,5,", "line 11: the point in '1.820'"),
            ("1,5,5,b.avi", "line 11: --input has no file"),
        ],
    )
    def test_names_a_bad_row(self, recorded, tmp_path, last, message):
        rows = [f"{2 * i},{x},{y}" for i, (x, y) in enumerate(self.POINTS)]
        (tmp_path / "points.csv").write_text("\n".join(["frame,x,y,source", *rows, last]))
        with pytest.raises(UserError, match=message):
            calibrate(recorded, tmp_path / "a.avi", tmp_path / "points.csv")


def test_the_command_writes_a_row_for_every_face_and_empty_frame(
    ruda, tiny, samples, yunet, tmp_path
):
    face = np.array(PIL.Image.open(samples / "photos/004_03.jpg").resize((200, 200)))
    (media := tmp_path / "médias").mkdir()
    PIL.Image.fromarray(np.hstack([face, face])).save(media / "=двое.png")
    write_video(tmp_path / "a.avi", [face, 0 * face]).rename(media / "vidéo.avi")
    ruda(
        *("predict", f"--model={tiny}", f"--input={media}", f"--detector={yunet}"),
        *(f"--output={tmp_path}/gaze.csv", f"--annotated={media.parent}/dessiné"),
    )
    rows = read(tmp_path / "gaze.csv")
    assert [list(row.values())[:4] for row in rows] == [
        ["'=двое.png", "0", "", "0"],
        ["'=двое.png", "0", "", "1"],
        ["vidéo.avi", "0", "0.000", "0"],
        ["vidéo.avi", "1", "0.100", ""],
    ]
    cues = {"blink", "eye_opening_left", "eye_opening_right"}
    assert {name for name, cell in rows[2].items() if not cell} == cues
    assert not any(list(rows[3].values())[3:])
    assert [each.length for each in find_media(tmp_path / "dessiné")] == [1, 2]
