"""One reading of photos, for datasets and for prediction."""

import cv2
import numpy as np
import PIL.Image
import pytest

from ruda_jax.data import open_dataset, write_dataset
from ruda_jax.data_prep import gazehub, own_csv
from ruda_jax.errors import Unreadable, UserError
from ruda_jax.io.frames import Frame
from ruda_jax.io.media import find_media
from ruda_jax.io.photos import read_photo

_Y, _X = np.mgrid[:48, :64]
PICTURE = np.uint8(np.dstack([4 * _X, 5 * _Y, 250 - 2 * _X - 2 * _Y]))
GREY = PICTURE[:, 16:, 0]
# How a camera stores the upright picture under each EXIF orientation.
STORED = {
    1: PICTURE,
    2: PICTURE[:, ::-1],
    3: PICTURE[::-1, ::-1],
    4: PICTURE[::-1],
    5: PICTURE.swapaxes(0, 1),
    6: np.rot90(PICTURE),
    7: PICTURE[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(PICTURE, -1),
}


def seen(path):
    return [frame.image for recording in find_media(path) for frame in recording.frames()]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff", "webp", "avif", "heic"])
def test_every_orientation_comes_upright(tmp_path, suffix):
    for orientation, stored in STORED.items():
        exif = PIL.Image.Exif()
        exif[0x0112] = orientation
        PIL.Image.fromarray(stored).save(tmp_path / f"{orientation}.{suffix}", exif=exif.tobytes())
    errors = [np.abs(image.astype(int) - PICTURE).mean() for image in seen(tmp_path)]
    assert len(errors) == 8 and max(errors) < 4


def test_a_malformed_tag_does_not_spoil_a_photo(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x010F], exif[0x0112] = "Maker", 6
    # The maker's name becomes the resolution, which must be a number.
    tags = exif.tobytes().replace(b"\x01\x0f", b"\x01\x1a")
    PIL.Image.fromarray(STORED[6]).save(tmp_path / "a.webp", exif=tags, lossless=True)
    np.testing.assert_array_equal(read_photo(tmp_path / "a.webp"), PICTURE)


@pytest.mark.parametrize("suffix", ["tiff", "webp", "avif", "heic"])
def test_half_a_photo_is_named(tmp_path, suffix):
    PIL.Image.fromarray(PICTURE).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(Unreadable, match=f"a.{suffix} is cut short"):
        read_photo(path)


@pytest.mark.parametrize("white", [1, 255, 4095])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("picture", [PICTURE, PICTURE[..., :1]], ids=["colour", "grey"])
def test_float_tiffs_are_read(tmp_path, picture, dtype, white):
    stored = (picture[..., ::-1] * (white / 255)).astype(dtype)
    stored[0, 0], stored[0, 1] = np.nan, -white
    cv2.imwrite(tmp_path / "a.tif", stored, [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    expected = np.broadcast_to(picture, PICTURE.shape).copy()
    expected[0, :2] = 0
    np.testing.assert_array_equal(read_photo(tmp_path / "a.tif"), expected)


@pytest.mark.parametrize("bits", [10, 12, 16])
def test_an_input_has_one_depth_in_prediction_and_in_datasets(tmp_path, bits):
    expected = {"dark.png": GREY // 8, "hot.png": GREY.copy(), "plain.png": GREY}
    expected["hot.png"][9, 9] = 255
    (tmp_path / "Image").mkdir()
    for name, image in expected.items():
        deep = np.uint16(np.rint(image * ((2**bits - 1) / 255)))
        cv2.imwrite(tmp_path / "Image" / name, np.where(image == 255, np.uint16(65535), deep))
    rows = "".join(f"Image/{name},10,5\n" for name in expected)
    (tmp_path / "a.csv").write_text(f"image,yaw_deg,pitch_deg\n{rows}")
    (tmp_path / "a.label").write_text("Face 2DGaze\n" + "".join(f"{n} 0.1,0.2\n" for n in expected))

    readings = [seen(tmp_path / "Image")]
    for source in (own_csv.source(tmp_path / "a.csv"), gazehub.source(tmp_path / "a.label")):
        write_dataset(source, path := tmp_path / source.settings["format"], lossless=True)
        readings.append([open_dataset(path)[index]["image"] for index in range(3)])
    for images in readings:
        np.testing.assert_array_equal(np.array(images)[..., 1], list(expected.values()))


def test_a_deeper_photo_that_was_not_measured_is_named_and_not_washed_out(tmp_path, caplog):
    for index in range(66):
        cv2.imwrite(tmp_path / f"{index}.png", np.uint16(GREY) * (257 if index == 1 else 4))
    np.testing.assert_array_equal(seen(tmp_path)[1][..., 0], GREY)
    assert "1.png uses more bits" in caplog.text


@pytest.mark.parametrize(
    "image", [PICTURE / 255, np.uint16(PICTURE), GREY, PICTURE[:0], PIL.Image.fromarray(PICTURE)]
)
def test_a_frame_refuses_other_kinds_of_picture(image):
    with pytest.raises(UserError, match="must be uint8 RGB"):
        Frame(image)
