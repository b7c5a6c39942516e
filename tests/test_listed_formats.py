"""Formats that list ready-cut faces in a table: GazeHub and a user's own CSV."""

import cv2
import miniatures
import numpy as np
import pytest
import scene
from miniatures import prepare, write
from scene import assert_known_scene

from ruda_jax.data import open_dataset
from ruda_jax.data_prep import gazehub, own_csv
from ruda_jax.errors import UserError
from ruda_jax.io.tables import Row

YAW, PITCH = np.degrees(scene.GAZE).round(4)
CSV = f"image,yaw_deg,pitch_deg,subject\nfaces/a.jpg,{YAW},{PITCH},Zoë\n"


@pytest.mark.parametrize(
    ("kind", "split", "subject", "crop", "head"),
    [
        ("mpii", None, "p00", "camera", None),
        ("eyediap", None, "p1", "camera", scene.HEAD),
        ("gaze360", "test", "rec_022", "box", None),
        ("eth", "train", "subject0000", "camera", scene.HEAD),
        ("variant", None, "p1", "unknown", scene.HEAD),
    ],
)
def test_gazehub_headers(tmp_path, kind, split, subject, crop, head):
    root = miniatures.gazehub(tmp_path / "in", kind)
    order = "pitch,yaw" if kind == "eth" else None
    dataset = prepare(tmp_path, gazehub.source(root, order=order), split)
    assert_known_scene(dataset, 1, head=head)
    assert (dataset.subjects, dataset.crop.kind) == ([subject], crop)
    assert dataset.has_head_pose == (head is not None)
    if kind == "eth":  # Its second field is a head pose, which must not be taken for gaze.
        assert not open_dataset(dataset.path, "test").labelled


@pytest.mark.parametrize("kind", ["mpii", "eyediap"])
def test_gazehub_scaled_labels(tmp_path, kind):
    source = gazehub.source(miniatures.gazehub(tmp_path / "in", kind), labels="scaled")
    assert_known_scene(prepare(tmp_path, source), 1, scene.SCALED_GAZE, head=None)


def test_gazehub_follows_a_linked_folder_of_labels(tmp_path):
    root = miniatures.gazehub(tmp_path / "in", "mpii")
    (root / "Label").rename(tmp_path / "elsewhere")
    (root / "Label").mkdir()
    for name in "once", "twice":
        (root / "Label" / name).symlink_to(tmp_path / "elsewhere")
    assert_known_scene(prepare(tmp_path, gazehub.source(root)), 1, head=None)


def test_gazehub_eth_order_is_proved_or_asked_for(tmp_path):
    root = miniatures.gazehub(tmp_path / "in", "eth")
    with pytest.raises(UserError, match="which angle comes first"):
        gazehub.source(root)
    labels = root / "Label/train.label"
    text = labels.read_text()
    labels.write_text(text + "subject0000/1.jpg 0.2,1.9 0,0 x 1 0 0\n")
    gazes = prepare(tmp_path, gazehub.source(root), "train").gazes
    scene.assert_angles(gazes, [scene.GAZE, [1.9, 0.2]])
    with pytest.raises(UserError, match="Pass --order=pitch,yaw if"):
        gazehub.source(root, order="yaw,pitch")

    labels.write_text(text + "subject0000/1.jpg 1.9,0.2 0,0 x 1 0 0\n")
    reordered = prepare(tmp_path, gazehub.source(root), "train")
    scene.assert_angles(reordered.gazes[1], [1.9, 0.2])
    assert not reordered.has_head_pose  # Nothing shows that it was reordered too.


def test_gazehub_files_that_would_spoil_a_split(tmp_path):
    root = miniatures.gazehub(tmp_path / "in", "gaze360")
    text = (root / "Label/train.label").read_text()
    write(root / "Label/train_small.label", text)
    assert [unit.split for unit in gazehub.source(root).units] == ["test", "train", "train_small"]
    write(root / "Label/copy.label", text)
    with pytest.raises(UserError, match=r"copy\.label and .*train\.label both list"):
        gazehub.source(root)


SAVED_BY_PEOPLE = {
    "backslashes": lambda text: text.replace("/", "\\"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n"),
    "title": lambda text: "Gaze labels, June\n\n" + text,
    "capitals": lambda text: text.split("\n")[0].upper() + "\n" + text.split("\n", 1)[1],
    "repeated header": lambda text: text + text.split("\n")[0],
}


@pytest.mark.parametrize(
    "change",
    [
        *SAVED_BY_PEOPLE.values(),
        *(lambda text, s=s: text.replace(" ", s) for s in (";", "\t", "  ")),
    ],
)
def test_label_files_as_people_save_them(tmp_path, change):
    labels = miniatures.gazehub(tmp_path / "in", "variant") / "Label/p1.label"
    write(labels, change(labels.read_text()))
    assert_known_scene(prepare(tmp_path, gazehub.source(tmp_path / "in")), 1)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a.jpg nan,0.1 0,0", "line 2, column gaze: 'nan' is not a number"),
        ("a.jpg 17.8,-9.7 0,0", "line 2: .* look degrees"),
        ("a.jpg 0.1", "line 2, column gaze: expected 2 numbers"),
        ("a.jpg 0.1,2.0 0,0", "--order=pitch,yaw"),
        ("a b.jpg 0.1,0.2 0,0", "line 2 has 4 fields"),
        ("absent.jpg 0.1,0.2 0,0", r"absent\.jpg cannot be read"),
        ("", "no samples"),
    ],
)
def test_bad_label_rows(tmp_path, row, message):
    write(tmp_path / "in/Label/p1.label", f"face gaze2d head2d\n{row}\n")
    with pytest.raises(UserError, match=message):
        prepare(tmp_path, gazehub.source(tmp_path / "in"))


def test_real_eyediap_labels(tmp_path, samples):
    text = (samples / "eyediap/p1.label").read_text()
    rows = [line.split() for line in text.splitlines()[1:]]
    write(tmp_path / "in/Label/p1.label", text)
    for row in rows:
        write(tmp_path / "in/Image" / row[0], scene.patch_bgr(16))
    dataset = prepare(tmp_path, gazehub.source(tmp_path / "in"))
    np.testing.assert_allclose(dataset.gazes[0], [-0.149164, 0.325409], atol=1e-6)
    np.testing.assert_allclose(dataset.head_poses[0], [0.073550, 0.268080], atol=1e-6)
    vectors = [np.array(row[4].split(","), float) for row in rows]
    np.testing.assert_allclose([scene.direction(*g) for g in dataset.gazes], vectors, atol=1e-6)


def own(tmp_path, text, split=None, **options):
    write(tmp_path / "in/faces/a.jpg", scene.patch_bgr(64))
    table = write(tmp_path / "in/labels.csv", text)
    return prepare(tmp_path, own_csv.source(table, **options), split)


@pytest.mark.parametrize(
    "change",
    [
        *SAVED_BY_PEOPLE.values(),
        lambda text: text.replace(",", ";").replace(".", ",").replace(",jpg", ".jpg"),
        lambda text: text.replace(",", "\t") + "\t\t\t\n",
        lambda text: text.replace(",", ", ").replace("_deg", " (°)"),
        lambda text: (
            f'Pitch [deg],notes,Person,File name,Gaze yaw\n{PITCH},"a, b",Zoë,faces/a.jpg,{YAW}'
        ),
    ],
)
def test_csv_as_people_save_it(tmp_path, change):
    dataset = own(tmp_path, change(CSV))
    assert_known_scene(dataset, 1, head=None)
    assert (dataset.ids, dataset.subjects, dataset.image_size) == (["faces/a.jpg"], ["Zoë"], 64)


def test_csv_subjects_are_the_same_in_any_letter_case(tmp_path):
    assert own(tmp_path, CSV + "faces/a.jpg,9,9,ZOË").subjects == ["Zoë", "Zoë"]


def test_csv_splits_radians_and_odd_images(tmp_path):
    wide = cv2.cvtColor(scene.patch_bgr(280)[20:-20], cv2.COLOR_BGR2BGRA).astype(np.uint16) * 257
    elsewhere = write(tmp_path / "wide.png", wide)
    text = f"image,yaw,pitch,split\nfaces/a.jpg,0,0,Train\n{elsewhere},0.31,-0.17,held out\n"
    dataset = own(tmp_path, text, "held_out", units="radians")
    assert_known_scene(dataset, 1, head=None)
    assert dataset.image_size == 224 and len(open_dataset(dataset.path, "train")) == 1


@pytest.mark.parametrize(
    ("text", "units", "message"),
    [
        ("image,yaw,pitch\na.jpg,10,5", None, "Pass --units=degrees or"),
        ("image,yaw,pitch\na.jpg,10,5", "radians", "line 2: .* look degrees"),
        ("image,yaw,pitch\na.jpg,0.3,0.1", "degrees", "look like radians"),
        ("image,yaw,pitch\na.jpg,350,5", "degrees", "line 2: .* within 180"),
        ("image,yaw_deg,pitch_deg\na.jpg,10,5", "radians", "different units"),
        ("image,yaw,pitch\n\na.jpg,NaN,5", "degrees", "line 3, column yaw: 'NaN' is not"),
        ("image,yaw,pitch\na.jpg,10", "degrees", "line 2, column pitch: '' is not"),
        ("image,yaw,pitch\na.jpg,10,5,4,5", "degrees", "line 2 has 5 fields"),
        ("image,yaw,pitch\n,10,5", "degrees", "line 2 has no image"),
        ("image,yaw,tilt\na.jpg,10,5", "degrees", "no column called pitch"),
        ("image,yaw,gaze_yaw,pitch\na.jpg,1,10,5", "degrees", "yaw and gaze_yaw"),
        ("image,yaw,pitch,split\na.jpg,10,5,../x", "degrees", "split cannot be called"),
        (CSV.encode("utf-16"), None, "Save it again as UTF-8"),
    ],
)
def test_bad_csv(tmp_path, text, units, message):
    with pytest.raises(UserError, match=message):
        own(tmp_path, text, units=units)


def test_a_comma_that_could_mark_thousands_is_refused():
    row = Row("points.csv, line 4", {"x": "1,280"})
    assert row.number("x", largest=360) == 1.28
    with pytest.raises(UserError, match=r"line 4, column x: .* thousands or decimals"):
        row.number("x")
