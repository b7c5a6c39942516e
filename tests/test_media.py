"""Reading photos, videos and webcams, and making datasets of them."""

import os

import cv2
import numpy as np
import PIL.Image
import pytest
from filming import BrightSquares, FakeWebcam, mark_as_turned, squares, write_video

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import open_dataset, write_dataset
from ruda_jax.data_prep import media
from ruda_jax.errors import UserError
from ruda_jax.io.media import find_media

PICTURE = np.dstack([squares(0)[..., 0], squares(64)[..., 0] // 2, squares(128)[..., 0]])


def frames(path, **options):
    return [frame for recording in find_media(path, **options) for frame in recording.frames()]


def test_grey_alpha_and_deep_photos_give_the_same_pixels(tmp_path):
    deep = PICTURE[..., ::-1].astype(np.uint16)
    PIL.Image.fromarray(PICTURE).convert("RGBA").save(tmp_path / "alpha.png")
    cv2.imwrite(str(tmp_path / "16.png"), deep * 257)
    cv2.imwrite(str(tmp_path / "12.tiff"), deep * 16)
    for frame in frames(tmp_path):
        np.testing.assert_allclose(frame.image, PICTURE, atol=1, err_msg=frame.source)
    PIL.Image.fromarray(PICTURE[..., 1]).save(tmp_path / "grey.png")
    np.testing.assert_array_equal(frames(tmp_path / "grey.png")[0].image, PICTURE[..., [1, 1, 1]])


def test_exif_turns_a_photo_upright(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.fromarray(np.rot90(PICTURE)).save(tmp_path / "phone.jpg", exif=exif, quality=95)
    assert np.abs(frames(tmp_path)[0].image.astype(int) - PICTURE).mean() < 3


def test_a_phone_video_is_turned_upright(tmp_path):
    mark_as_turned(write_video(tmp_path / "phone.mp4", [np.rot90(PICTURE)] * 2))
    assert np.abs(frames(tmp_path)[0].image.astype(int) - PICTURE).mean() < 3


def test_folders_are_read_in_natural_order_whatever_the_names(tmp_path):
    names = ["a2.PNG", "a10.png", "b/лицо 顔.png", "c%d é.avi", os.fsdecode(b"d\xe9.avi")]
    (tmp_path / "b").mkdir()
    for name in [*names, "._a2.png", "notes.txt"]:
        if name.endswith("avi"):
            write_video(tmp_path / "plain.avi", [PICTURE]).rename(tmp_path / name)
        else:
            PIL.Image.fromarray(PICTURE).save(tmp_path / name, "png")
    assert [frame.source for frame in frames(tmp_path)] == names


def test_a_cut_off_video_gives_its_frames_and_a_warning(tmp_path, caplog):
    video = write_video(tmp_path / "a.avi", [PICTURE] * 40)
    assert [frame.time for frame in frames(video)] == pytest.approx(np.arange(40) / 10)
    assert not caplog.text
    video.write_bytes(video.read_bytes()[: video.stat().st_size // 2])
    assert 10 < len(frames(video)) < 25
    assert "a.avi seems cut short" in caplog.text


@pytest.mark.parametrize("name", ["a.mp4", "a.jpg", "a.png"])
def test_a_file_that_cannot_be_opened_is_named(tmp_path, name):
    path = tmp_path / name
    write_video(path, [PICTURE] * 9) if name == "a.mp4" else PIL.Image.fromarray(PICTURE).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with pytest.raises(UserError, match=f"{name} is cut short"):
        frames(path)


def test_an_absurdly_large_photo_is_refused_from_its_header(tmp_path):
    (tmp_path / "a.pgm").write_bytes(b"P5 30000 30000 255\n")
    with pytest.raises(UserError, match="megapixels"):
        frames(tmp_path)


def test_wrong_paths_are_explained(tmp_path):
    for path, message in [
        (tmp_path, "holds no"),
        (tmp_path / "x", "does not exist"),
        ("gs://b", "local"),
    ]:
        with pytest.raises(UserError, match=message):
            find_media(path)


def test_a_webcam_records_for_the_time_asked(monkeypatch):
    webcam = FakeWebcam(monkeypatch, PICTURE[..., ::-1].copy())
    recorded = frames("0", seconds=1.05)
    assert len(recorded) == 11 and webcam.released
    np.testing.assert_array_equal(recorded[0].image, PICTURE)
    FakeWebcam(monkeypatch, None)
    with pytest.raises(UserError, match="webcam 3 gives no picture"):
        frames(3)


def test_every_face_becomes_an_unlabelled_sample(tmp_path):
    video = write_video(tmp_path / "a.avi", [squares(90), squares(), squares(10, 92)])
    write_dataset(media.source(video, BrightSquares(), size=32), tmp_path / "faces")
    dataset = open_dataset(tmp_path / "faces")
    assert dataset.ids == ["a.avi:0#0", "a.avi:2#0", "a.avi:2#1"]
    assert dataset.subjects == ["a.avi#0", "a.avi#0", "a.avi#1"]
    assert (dataset.labelled, dataset.crop, dataset.skipped) == (False, XGAZE_CROP, {"no face": 1})


def test_a_video_with_no_face_makes_no_dataset(tmp_path):
    video = write_video(tmp_path / "a.avi", [squares()] * 3)
    with pytest.raises(UserError, match="no face"):
        write_dataset(media.source(video, BrightSquares()), tmp_path / "faces")


def test_a_spread_covers_a_long_video_without_searching_all_of_it(tmp_path):
    # Somebody is there in the first and the last quarter.
    video = write_video(
        tmp_path / "a.avi", [squares(60)] * 400 + [squares()] * 800 + [squares(60)] * 400
    )
    detector, path = BrightSquares(), tmp_path / "faces"
    media.write_spread(video, path, 20, XGAZE_CROP, 32, detector=detector)
    indices = [int(name[6:-2]) for name in open_dataset(path).ids]
    assert indices == [*range(20, 400, 40), *range(1220, 1600, 40)]
    assert detector.calls < 100

    detector.calls = 0
    media.write_spread(video, path, 20, XGAZE_CROP, 32, detector=detector)
    assert detector.calls == 0
    write_video(video, [squares(30)] * 50)
    with pytest.raises(UserError, match="other media"):
        media.write_spread(video, path, 20, XGAZE_CROP, 32, detector=detector)


def test_seeking_lands_on_the_frames_asked_for(tmp_path):
    video = write_video(tmp_path / "a.mp4", [squares(index // 8) for index in range(1000)])
    for frame in find_media(video)[0].frames([4, 500, 996], seek=True):
        assert (frame.image[56, :, 0] > 127).argmax() == frame.index // 8


def test_a_spread_of_a_webcam_is_recorded_once(tmp_path, monkeypatch):
    webcam = FakeWebcam(monkeypatch, squares(60))
    for _ in range(2):
        media.write_spread(0, tmp_path, 5, XGAZE_CROP, 32, detector=BrightSquares(), seconds=10)
    indices = [int(name[8:-2]) for name in open_dataset(tmp_path).ids]
    assert indices == pytest.approx([10, 30, 50, 70, 90], abs=1)
    assert webcam.count < 110


def test_the_command_prepares_a_real_video(ruda, samples, yunet, tmp_path):
    options = [f"--input={samples}/videos/book.mkv", f"--detector={yunet}", f"--output={tmp_path}"]
    ruda("prepare", "media", *options, "--count=4", "--size=64", "--field_of_view=70")
    dataset = open_dataset(tmp_path)
    assert dataset.ids == [f"book.mkv:{index}#0" for index in (13, 40, 68, 95)]
    assert dataset[0]["image"].shape == (64, 64, 3)
