"""Detection, tracking and cutting."""

import dataclasses

import cv2
import numpy as np
import pytest
from filming import KnownFace, detection_at, person, pinhole, project

from ruda_jax.crop import Crop
from ruda_jax.data_prep.scenes import Scene
from ruda_jax.errors import UserError
from ruda_jax.faces.camera import Camera
from ruda_jax.faces.camera_files import read_camera
from ruda_jax.faces.detection import FIVE_POINT_FACE, Detection, Detector
from ruda_jax.faces.finder import FaceFinder
from ruda_jax.faces.head_pose import SIX_POINT_FACE, solve_head_pose
from ruda_jax.faces.normalisation import normalise
from ruda_jax.faces.tracking import Tracker
from ruda_jax.io.media import Frame, find_media

ANNOTATED = np.array(
    [(551, 408), (603, 405), (698, 398), (755, 393), (603, 566), (724, 557)], float
)


@pytest.fixture(scope="module")
def detector(yunet):
    return Detector(yunet)


def first_frame(path):
    return next(find_media(path)[0].frames())


@pytest.mark.parametrize("calibrated", [True, False])
def test_the_crop_agrees_with_annotated_landmarks(samples, detector, calibrated):
    camera = read_camera(samples / "calibration/cameraCalib.xml")
    lens = camera.intrinsics, camera.distortion
    pose = solve_head_pose(SIX_POINT_FACE, ANNOTATED, *lens)
    reference = normalise(camera.intrinsics, pose.rotation, pose.place(SIX_POINT_FACE).mean(0))
    corners = cv2.undistortPoints(ANNOTATED[:4, None], *lens, P=camera.intrinsics)[:, 0]

    finder = FaceFinder(detector, camera if calibrated else None)
    (face,) = finder.find(first_frame(samples / "mpiifacegaze/day01_0087.jpg"))
    found = face.normalisation.points(ANNOTATED[:4])
    assert np.linalg.norm(found - reference.points(corners), axis=1).max() < 6


@pytest.mark.parametrize(("roll", "scale"), [(40, 1), (-25, 0.3), (0, 10.5)])
def test_a_turned_small_or_50_megapixel_photo_gives_the_same_crop(samples, detector, roll, scale):
    image = first_frame(samples / "photos/004_03.jpg").image
    turn = cv2.getRotationMatrix2D((337, 337), roll, 1)
    changed = cv2.warpAffine(image, turn, (675, 675), borderMode=cv2.BORDER_REPLICATE)
    changed = cv2.resize(changed, None, None, scale, scale, cv2.INTER_AREA)
    (plain,), (face,) = (FaceFinder(detector).find(Frame(each)) for each in (image, changed))
    eyes = plain.detection.landmarks[:2]
    moved = (eyes @ turn[:, :2].T + turn[:, 2] + 0.5) * scale - 0.5
    assert np.abs(face.normalisation.points(moved) - plain.normalisation.points(eyes)).max() < 5
    assert np.corrcoef(face.image.ravel(), plain.image.ravel())[0, 1] > 0.85


@pytest.fixture(scope="module")
def rolled(samples):
    """A portrait, turned clockwise by some degrees."""
    image = first_frame(samples / "photos/010_03.jpg").image
    image = cv2.resize(image, (320, 320), interpolation=cv2.INTER_AREA)
    return lambda roll: cv2.warpAffine(
        image, cv2.getRotationMatrix2D((159.5, 159.5), -roll, 1), (320, 320)
    )


def roll_error(face, degrees):
    return abs((np.degrees(face.detection.roll) - degrees + 180) % 360 - 180)


@pytest.mark.parametrize("roll", [20, 70, 90, 135, 180, -90, -45])
def test_a_face_is_fitted_at_any_roll(detector, rolled, roll):
    (upright,), (face,) = (FaceFinder(detector).find(Frame(rolled(each))) for each in (0, roll))
    assert roll_error(face, roll) < 5
    assert face.origin[2] == pytest.approx(upright.origin[2], rel=0.05)


@pytest.mark.parametrize("roll", [0, 90, 180])
def test_the_detector_of_yunets_training_repository_works_too(samples, rolled, roll):
    (face,) = FaceFinder(samples / "yunet/yunet_n_640_640.onnx").find(Frame(rolled(roll)))
    assert roll_error(face, roll) < 5


def test_a_face_that_lies_down_stays_tracked(detector, rolled):
    rolls = [*range(0, 90, 10), *[90] * 11]
    frames = [Frame(rolled(roll), "a", index, index / 10) for index, roll in enumerate(rolls)]
    for roll, (_, (face,)) in zip(rolls, FaceFinder(detector).follow(frames), strict=True):
        assert face.id == 0 and roll_error(face, roll) < (5 if roll == 90 else 10)


@pytest.mark.parametrize("score", [None, 0.8, 0.95])
def test_a_search_replaces_a_track_only_with_a_better_fit(score):
    intrinsics, frame = pinhole(640, 480, 600), Frame(np.zeros((480, 640, 3), np.uint8))
    detector = KnownFace(person((0, 0, 600), (0, 0, -1), roll_deg=90), intrinsics)
    finder = FaceFinder(detector, Camera(intrinsics))
    tracked = finder.find(frame)
    upright = dataclasses.replace(detection_at(320, 240, 140), score=score)
    detector.detect = lambda *_: [upright] if score else []
    (face,) = finder.find(frame, tracked)
    assert face.detection is (upright if score == 0.95 else tracked[0].detection)


def test_two_real_faces_keep_their_ids(samples, detector):
    frames = find_media(samples / "videos/two-faces.gif")[0].frames(range(0, 56, 4))
    for _, (left, right) in FaceFinder(detector).follow(frames):
        assert (left.id, right.id) == (0, 1)
        assert left.detection.centre[0] < right.detection.centre[0]


def test_a_dark_noisy_grey_face_is_found(samples, detector):
    grey = cv2.resize(first_frame(samples / "photos/004_03.jpg").image, (300, 300))[..., [1]]
    dark = np.random.default_rng(0).normal(0.06 * grey, 1).clip(0).astype(np.uint8)
    assert len(detector.detect(dark.repeat(3, axis=-1))) == 1


def test_a_newcomer_is_found_within_six_frames_and_a_leaver_dropped_at_once(samples, detector):
    face = cv2.resize(first_frame(samples / "photos/004_03.jpg").image, (200, 200))
    shown = [(0, 1)] * 2 + [(1, 1)] * 6 + [(1, 0)] * 2
    images = [np.hstack([left * face, right * face]) for left, right in shown]
    frames = [Frame(image, "a", index, index / 30) for index, image in enumerate(images)]
    ids = [[face.id for face in faces] for _, faces in FaceFinder(detector).follow(frames)]
    assert ids == [[0]] * 6 + [[0, 1]] * 2 + [[1]] * 2


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (240, 320)])
def test_noise_and_slivers_have_no_face(detector, shape):
    assert not detector.detect(np.random.default_rng(0).integers(256, size=(*shape, 3), dtype="u1"))


def test_a_wrong_or_unreachable_detector_is_explained(tmp_path, monkeypatch):
    (tmp_path / "page.onnx").write_text("<html>")
    for name in ("page.onnx", "absent.onnx"):
        with pytest.raises(UserError, match=name):
            Detector(tmp_path / name)

    def offline(*_, revision):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", offline)
    with pytest.raises(UserError, match="--detector=FILE"):
        Detector()


def test_ids_follow_faces_that_pass_each_other_or_hide():
    tracker = Tracker()
    for step in range(20):
        faces = {0: detection_at(20 * step, 100), 1: detection_at(380 - 20 * step, 170)}
        shown = sorted([0] if 3 < step < 6 else faces, key=lambda n: faces[n].centre[0])
        assert tracker.update([faces[n] for n in shown], step / 10) == shown
    assert tracker.update([detection_at(900, 100)], 2) == [2]
    assert tracker.update([detection_at(900, 100)], 60) == [3]


@pytest.mark.parametrize("hidden", [range(14, 26), range(8, 32)])
def test_ids_survive_one_face_passing_behind_another(hidden):
    tracker = Tracker()
    for step in range(40):
        faces = {0: detection_at(8 * step, 100), 1: detection_at(320 - 8 * step, 100)}
        shown = sorted([1] if step in hidden else faces, key=lambda n: faces[n].centre[0])
        assert tracker.update([faces[n] for n in shown], step / 30) == shown


@pytest.mark.parametrize(
    ("lens", "fisheye"), [((-0.3, 0.08, 0, 0), False), ((0.1, 0, 0, 0), True), ((0,) * 4, True)]
)
def test_the_lens_is_undistorted(lens, fisheye):
    intrinsics, lens = pinhole(640, 480, 400), np.array(lens, float)
    face = person((300, -150, 500), (0, 0, -1))
    points = np.vstack([FIVE_POINT_FACE @ face.rotation.T + face.position, face.position])
    pixels = cv2.projectPoints(points, np.zeros(3), np.zeros(3), intrinsics, lens)[0][:, 0]
    if fisheye:
        aside = np.linalg.norm(points[:, :2], axis=1, keepdims=True)
        angle = np.arctan2(aside, points[:, 2:])
        pixels = intrinsics[:2, 2] + 400 * (angle + lens[0] * angle**3) * points[:, :2] / aside
    detector = KnownFace(face, intrinsics)
    detector.detection = Detection(pixels[5], np.array([90, 120]), pixels[:5], 0.9)
    image = np.zeros((480, 640, 3), np.uint8)
    cv2.circle(image, np.rint(16 * pixels[0]).astype(int).tolist(), 40, (255,) * 3, -1, 16, 4)
    (found,) = FaceFinder(detector, Camera(intrinsics, lens, fisheye=fisheye)).find(Frame(image))
    assert found.origin == pytest.approx(face.position, abs=0.5)
    view = found.normalisation
    np.testing.assert_allclose(view.points_back(view.points(pixels)), pixels, atol=0.05)
    weights = found.image[..., 0] / found.image[..., 0].sum()
    # The face is square to the virtual camera, at 1.6 px per mm.
    eye = (np.indices((224, 224))[::-1] * weights).sum((1, 2))
    assert eye == pytest.approx(112 + 1.6 * FIVE_POINT_FACE[0, :2], abs=1)


def test_a_large_face_is_averaged_down():
    intrinsics = pinhole(1200, 1200, 3000)
    noise = np.random.default_rng(0).integers(256, size=(1200, 1200, 3), dtype=np.uint8)
    detector = KnownFace(person((0, 0, 500), (0, 0, -1)), intrinsics)
    (face,) = FaceFinder(detector, Camera(intrinsics), size=112).find(Frame(noise))
    assert face.image.std() < noise.std() / 5


def test_a_converter_and_the_finder_cut_the_same_pixels():
    intrinsics, face = pinhole(1280, 720, 1500), person((60, -20, 500), (0, 0, -1), roll_deg=20)
    noise = np.random.default_rng(0).integers(256, size=(720, 1280, 3), dtype=np.uint8)
    finder = FaceFinder(KnownFace(face, intrinsics), Camera(intrinsics), size=96)
    (live,) = finder.find(Frame(noise))
    scene = Scene("a", "a", face.rotation, face.position, np.zeros(3), intrinsics)
    np.testing.assert_allclose(scene.sample(noise, 96, "rotated").image, live.image, atol=1)


@pytest.mark.parametrize(("roll", "top_left"), [(30, (-70, -70)), (100, (70, -70))])
def test_a_box_crop_is_a_square_as_wide_as_the_detection(roll, top_left):
    intrinsics, face = pinhole(640, 480, 600), person((0, 0, 600), (0, 0, -1), roll_deg=roll)
    finder = FaceFinder(KnownFace(face, intrinsics), Camera(intrinsics), Crop("box"), 100)
    (found,) = finder.find(Frame(np.zeros((480, 640, 3), np.uint8)))
    corners = project(face.position, intrinsics) + np.outer([1, -1], top_left)
    np.testing.assert_allclose(found.normalisation.points(corners), [(0, 0), (100, 100)], atol=0.1)
