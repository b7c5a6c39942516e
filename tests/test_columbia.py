"""`ruda prepare columbia`, on miniatures of the download."""

import cv2
import numpy as np
import PIL.Image
import pytest
from filming import DotReader, KnownFace, degrees_between, film, pinhole, unit
from scipy.spatial.transform import Rotation

from ruda_jax.data import open_dataset, write_dataset
from ruda_jax.data_prep import columbia
from ruda_jax.data_prep.rendering import drawn
from ruda_jax.data_prep.synthetic import identity
from ruda_jax.errors import UserError
from ruda_jax.faces.normalisation import to_vector
from ruda_jax.io.photos import read_photo

POSITION = np.array([90.0, -40, 2000])


def save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(image).save(path, "jpeg", quality=98, subsampling=0)


def sitter(turn, vertical, horizontal, roll):
    """Positive turns and horizontal angles are towards the right of the picture."""
    sight = Rotation.align_vectors([POSITION], [[0, 0, 1]])[0]
    head = sight * Rotation.from_euler("yz", [-turn, roll], degrees=True)
    gaze = sight * Rotation.from_euler("xy", [-vertical, -horizontal], degrees=True)
    looking = gaze.apply([0, 0, -1])
    return drawn.Face(identity("source", 3), head.as_matrix(), POSITION, unit(looking))


@pytest.mark.parametrize("focal", [3400, 5000])  # The lens that is assumed, and a longer one.
def test_labels_agree_with_the_pixels_of_a_tilted_head(tmp_path, focal):
    face, intrinsics = sitter(-15, 10, 15, roll=20), pinhole(900, 600, focal)
    save(tmp_path / "in/0007/0007_2m_-15P_10V_15H.jpg", film(face, intrinsics))
    source = columbia.source(tmp_path / "in", detector=KnownFace(face, intrinsics))
    write_dataset(source, tmp_path / "out", lossless=True)
    (sample,) = open_dataset(tmp_path / "out")
    seen = to_vector(DotReader().predict([sample["image"]])[0])
    assert degrees_between(to_vector(sample["gaze"]), seen) < 1
    assert degrees_between(to_vector(np.radians([-15, 10])), seen) > 5
    # The name gives no roll, so the turn of 15 degrees is the room's, seen from a tilted camera.
    tilt = np.radians(20)
    expected = 15 * np.array([np.cos(tilt), -np.sin(tilt)])
    assert np.degrees(sample["head_pose"]) == pytest.approx(expected, abs=0.5)


def test_an_untidy_download_is_read_and_every_picture_accounted_for(tmp_path, caplog):
    class Missing(KnownFace):
        def detect(self, image, *options):
            return [self.detection] if image.any() else []

    caplog.set_level("INFO", "ruda_jax")
    root, grey = tmp_path / "in/Columbia Gaze Data Set", np.full((600, 900, 3), 99, np.uint8)
    names = ["0001/0001_2m_30P_-10V_5H.jpg", "0002/0002_2M_0p_0v_-15h.JPG"]
    for name in [*names, "0002/0002_2m_0P_0V_0H copy.jpg"]:
        save(root / name, grey)
    save(root / "0002/0002_2m_0P_10V_0H.jpg", 0 * grey)
    for name in ["0001/._0001_2m_30P_-10V_5H.jpg", "0001/Thumbs.db", "../__MACOSX/0001/._a.jpg"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"\0\5\26\7")
    detector = Missing(sitter(0, 0, 0, 0), pinhole(900, 600, 3400))
    write_dataset(columbia.source(tmp_path / "in", size=32, detector=detector), tmp_path / "out")
    dataset = open_dataset(tmp_path / "out")
    assert (dataset.ids, dataset.subjects) == (names, ["0001", "0002"])
    np.testing.assert_allclose(np.degrees(dataset.gazes), [(-5, -10), (15, 0)], atol=0.05)
    np.testing.assert_allclose(np.degrees(dataset.head_poses), [(-30, 0), (0, 0)], atol=0.05)
    assert dataset.skipped == {"no face": 1, "no label in the name": 1}
    assert "2 faces, but 5,880 are published" in caplog.text

    (root / names[0]).write_bytes((root / names[0]).read_bytes()[:900])
    with pytest.raises(UserError, match=r"5H\.jpg is cut short.*--skip_unreadable"):
        write_dataset(columbia.source(root / "0002", detector=detector), tmp_path / "again")
    with pytest.raises(UserError, match="found no dataset"):
        columbia.source(tmp_path / "out", detector=detector)


def test_a_large_jpeg_is_decoded_no_larger_than_needed(tmp_path):
    image = cv2.resize(
        np.random.default_rng(0).integers(256, size=(4, 6, 3), dtype="u1"), (384, 256)
    )
    save(tmp_path / "a.jpg", image)
    for needed, width in [(None, 384), (500, 384), (97, 192), (96, 96), (10, 48)]:
        expected = cv2.resize(image, (width, width * 2 // 3), interpolation=cv2.INTER_AREA)
        np.testing.assert_allclose(read_photo(tmp_path / "a.jpg", needed), expected, atol=8)


def test_the_command_finds_a_real_face_at_the_full_size(ruda, samples, yunet, tmp_path):
    portrait = cv2.resize(read_photo(samples / "photos/004_03.jpg"), (3456, 3456))
    save(
        tmp_path / "in/0001/0001_2m_0P_10V_-5H.jpg", np.pad(portrait, [(0, 0), (864, 864), (0, 0)])
    )
    options = [f"--input={tmp_path}/in", f"--detector={yunet}", f"--output={tmp_path}/out"]
    refused = ruda("prepare", "columbia", *options, "--field_of_view=60", fails=True)
    assert "--field_of_view does not apply" in refused.stderr
    ruda("prepare", "columbia", *options)
    # The label turns with the cut, whose roll is uncertain by about five degrees.
    assert np.degrees(open_dataset(tmp_path / "out").gazes[0]) == pytest.approx([5, 10], abs=1)
