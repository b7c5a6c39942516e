"""The four official downloads, in miniature."""

import h5py
import miniatures
import numpy as np
import pytest
import scene
from miniatures import prepare
from scene import assert_known_scene

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import list_splits, open_dataset
from ruda_jax.data_prep import eyediap, gaze360, gazehub, mpiifacegaze, own_csv, xgaze
from ruda_jax.errors import UserError


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("size", [224, 448])
def test_xgaze(tmp_path, size, caplog):
    caplog.set_level("INFO", "ruda_jax")
    train = prepare(tmp_path, xgaze.source(miniatures.xgaze(tmp_path / "in", size)), "train")
    assert_known_scene(train, 6)
    assert (train.image_size, train.crop) == (224, XGAZE_CROP)
    assert (train.ids[4], train.subjects[4]) == ("train/subject0003.h5#1", "subject0003")
    assert "6 faces, but 756,540 are published" in caplog.text
    test = open_dataset(train.path, "test")
    assert not test.labelled and "gaze" not in test[0]
    scene.assert_angles(test[0]["head_pose"], scene.HEAD)


@pytest.mark.parametrize("damage", [cut_short, lambda path: path.unlink()])
def test_xgaze_names_a_broken_file_or_skips_it(tmp_path, damage):
    root = miniatures.xgaze(tmp_path / "in")
    damage(root / "train/subject0003.h5")
    with pytest.raises(UserError, match=r"subject0003\.h5 is (cut|missing).*--skip_unreadable"):
        prepare(tmp_path, xgaze.source(root))
    dataset = prepare(tmp_path, xgaze.source(root), "train", skip_unreadable=True)
    assert (len(dataset), dataset.skipped) == (3, {"unreadable file": 1})


@pytest.mark.parametrize(("value", "message"), [(np.nan, "row 1 is not a number"), (25, "degrees")])
def test_xgaze_refuses_impossible_labels(tmp_path, value, message):
    root = miniatures.xgaze(tmp_path / "in")
    with h5py.File(root / "train/subject0000.h5", "r+") as file:
        file["face_gaze"][1, 0] = value
    with pytest.raises(UserError, match=rf"subject0000\.h5.*{message}"):
        prepare(tmp_path, xgaze.source(root))


def test_gaze360(tmp_path):
    train = prepare(tmp_path, gaze360.source(miniatures.gaze360(tmp_path / "in")), "train")
    assert_known_scene(train, 1, head=None)
    assert train.ids == ["rec_022/head/000007/000131.jpg"]
    assert list_splits(train.path) == ["train", "val", "test"]
    assert (train.crop.kind, train.has_head_pose) == ("box", False)
    assert train.skipped == {"no face box": 1}


@pytest.mark.parametrize(
    ("direction", "label"),
    [
        ((0.453841, 0.057789, -0.889207), (0.471924, 0.057821)),
        ((0.625781, -0.385937, -0.677828), (0.745494, -0.396223)),
    ],
)
def test_gaze360_worked_examples(tmp_path, direction, label):
    dataset = prepare(
        tmp_path, gaze360.source(miniatures.gaze360(tmp_path / "in", direction)), "val"
    )
    np.testing.assert_allclose(dataset.gazes, [label], atol=2e-6)


def test_gaze360_refuses_bad_metadata(tmp_path):
    root = miniatures.gaze360(tmp_path / "in", [np.nan] * 3)
    with pytest.raises(UserError, match="row 0 is not a number"):
        prepare(tmp_path, gaze360.source(root))
    cut_short(root / "metadata.mat")
    with pytest.raises(UserError, match=r"metadata\.mat is cut short"):
        gaze360.source(root)


@pytest.mark.parametrize(
    ("labels", "gaze"), [("rotated", scene.GAZE), ("scaled", scene.SCALED_GAZE)]
)
def test_raw_mpiifacegaze(tmp_path, labels, gaze):
    dataset = prepare(
        tmp_path, mpiifacegaze.source(miniatures.mpii_raw(tmp_path / "in"), labels=labels)
    )
    assert_known_scene(dataset, 4, gaze)
    assert dataset.ids[-1] == "p01/day02/0009.jpg"
    assert dataset.settings["labels"] == labels


def test_mpiifacegaze_list_repeats_and_mirrors(tmp_path):
    root, lists = miniatures.mpii_raw(tmp_path / "in"), tmp_path / "MPIIGaze"
    text = "\ufeffday02\\0009.jpg left\r\n\r\nday02/0009.jpg;right\r\nday09/0001.jpg left\r\n"
    for name in ("p00.txt", "p01.txt"):
        miniatures.write(lists / "Evaluation Subset/sample list for eye image" / name, text)
    dataset = prepare(tmp_path, mpiifacegaze.source(root, sample_list=lists))
    assert dataset.ids[:2] == ["p00/day02/0009.jpg"] * 2
    assert_known_scene(dataset.select([0, 2]), 2)
    scene.assert_shows_face(dataset[1]["image"], mirrored=True)
    scene.assert_angles(dataset[1]["gaze"], scene.GAZE * [-1, 1])
    scene.assert_angles(dataset[1]["head_pose"], scene.HEAD * [-1, 1])
    assert dataset.skipped == {"listed, not annotated": 2}


def test_raw_mpiifacegaze_names_broken_images_and_rows(tmp_path):
    root = miniatures.mpii_raw(tmp_path / "in")
    cut_short(root / "p01/day01/0005.jpg")
    with pytest.raises(UserError, match=r"p01/day01/0005\.jpg is cut short"):
        prepare(tmp_path, mpiifacegaze.source(root))
    assert len(prepare(tmp_path, mpiifacegaze.source(root), skip_unreadable=True)) == 3
    miniatures.write(root / "p00/p00.txt", "")
    with pytest.raises(UserError, match=r"p00\.txt is empty"):
        prepare(tmp_path, mpiifacegaze.source(root))
    miniatures.write(root / "p00/p00.txt", f"day01/0005.jpg {'nan ' * 26}left\n")
    with pytest.raises(UserError, match=r"p00\.txt, line 1: 'nan' is not a number"):
        mpiifacegaze.source(root)


def test_normalised_mpiifacegaze(tmp_path):
    miniatures.mpii_normalised(tmp_path / "in/MPIIFaceGaze_normalizad")
    assert_known_scene(prepare(tmp_path, mpiifacegaze.source(tmp_path / "in")), 2)


def test_real_mpiifacegaze_files(tmp_path, samples):
    real, subject = samples / "mpiifacegaze", tmp_path / "in/p00"
    miniatures.write(subject / "p00.txt", (real / "p00.one-row.txt").read_bytes())
    miniatures.write(subject / "Calibration/Camera.mat", (real / "Camera.mat").read_bytes())
    miniatures.write(subject / "day01/0005.jpg", (real / "day01_0087.jpg").read_bytes())
    dataset = prepare(tmp_path, mpiifacegaze.source(subject))
    np.testing.assert_allclose(dataset.gazes, [[-0.026523, -0.298274]], atol=2e-6)
    np.testing.assert_allclose(dataset.head_poses, [[0.003837, 0.187968]], atol=2e-6)

    miniatures.write(tmp_path / "lists/p00.txt", "day01/0005.jpg right\n")
    listed = mpiifacegaze.source(subject, labels="scaled", sample_list=tmp_path / "lists")
    np.testing.assert_allclose(prepare(tmp_path, listed).gazes, [[0.023244, -0.263194]], atol=2e-6)

    chosen = mpiifacegaze._read_list(real / "evaluation-list-p13.txt")
    assert (len(chosen), len(dict(chosen)), sum(right for _, right in chosen)) == (3000, 1498, 1500)


@pytest.fixture(scope="module")
def eyediap_root(tmp_path_factory):
    return miniatures.eyediap(tmp_path_factory.mktemp("download") / "EYEDIAP")


def test_eyediap(eyediap_root, tmp_path, caplog):
    dataset = prepare(tmp_path, eyediap.source(eyediap_root, targets=["cs", "DS", "FT"], stride=2))
    assert_known_scene(dataset, 7)
    assert dataset.ids[:5] == ["1_A_CS_M/0", "1_A_CS_M/10", *(f"1_A_DS_S/{n}" for n in (0, 2, 10))]
    assert dataset.subjects[-1] == "p12"
    reasons = {"blink": 2, "no head pose": 3, "no eye positions": 3, "no target": 3}
    assert dataset.skipped == reasons
    assert "project" not in caplog.text


def test_eyediap_defaults_and_options(eyediap_root, tmp_path):
    assert prepare(tmp_path, eyediap.source(eyediap_root)).ids == ["1_A_CS_M/0", "1_A_DS_S/0"]
    options = {"targets": ["CS"], "stride": 2, "states": "any", "labels": "scaled", "size": 96}
    assert_known_scene(
        prepare(tmp_path, eyediap.source(eyediap_root, **options)), 3, scene.SCALED_GAZE
    )
    with pytest.raises(UserError, match=r"found no gaze_state\.txt"):
        eyediap.source(eyediap_root, annotations=tmp_path)
    with pytest.raises(UserError, match="choose from DS, CS, FT"):
        eyediap.source(eyediap_root, targets=["ball"])


def test_eyediap_notices_short_videos_and_bad_calibration(tmp_path, caplog):
    root = miniatures.eyediap(tmp_path / "in", ["1_A_DS_S"], frames=46)
    video = root / "Data/1_A_DS_S/rgb_vga.mov"
    miniatures.write_video(video, 44)
    assert prepare(tmp_path, eyediap.source(root)).skipped == {"after the video's end": 1}
    miniatures.write_video(video, 5)
    with pytest.raises(UserError, match=r"rgb_vga\.mov is cut short, at frame 5 of 46"):
        prepare(tmp_path, eyediap.source(root))
    cut_short(video)
    with pytest.raises(UserError, match=r"rgb_vga\.mov is cut short"):
        prepare(tmp_path, eyediap.source(root))
    calibration = video.with_name("rgb_vga_calibration.txt")
    calibration.write_text(calibration.read_text().replace(";325\n", ";345\n"))
    eyediap.source(root)
    assert "project 20 px" in caplog.text


@pytest.mark.parametrize(
    ("module", "build", "inner"),
    [
        (xgaze, miniatures.xgaze, "train"),
        (gaze360, miniatures.gaze360, "imgs"),
        (mpiifacegaze, miniatures.mpii_raw, "p01"),
        (eyediap, miniatures.eyediap, "Data/1_A_CS_M"),
        (gazehub, lambda root: miniatures.gazehub(root, "gaze360"), "Label"),
    ],
)
def test_a_folder_too_high_or_too_low(tmp_path, module, build, inner):
    root = build(tmp_path / "downloads" / "dataset")
    inputs = module.source(root).inputs
    assert (
        inputs and module.source(root.parent).inputs == module.source(root / inner).inputs == inputs
    )


def test_two_datasets_in_one_folder_are_not_guessed_between(tmp_path):
    for name in ("one", "two"):
        miniatures.gaze360(tmp_path / name)
    with pytest.raises(UserError, match="several datasets: one, two"):
        gaze360.source(tmp_path)


@pytest.mark.parametrize("module", [xgaze, gaze360, mpiifacegaze, eyediap, gazehub, own_csv])
def test_an_empty_or_missing_folder(tmp_path, module):
    with pytest.raises(UserError, match=r"found no dataset.*--input needs"):
        module.source(tmp_path)
    with pytest.raises(UserError, match="does not exist"):
        module.source(tmp_path / "nowhere")
