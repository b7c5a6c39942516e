import dataclasses

import cv2
import numpy as np
import pytest

from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data import open_dataset, write_dataset
from ruda_jax.data_prep import synthetic
from ruda_jax.data_prep.rendering.canvas import Light
from ruda_jax.data_prep.rendering.drawn import Face, render
from ruda_jax.data_prep.rendering.identity import Identity
from ruda_jax.data_prep.synthetic import SOURCE, TARGET, Sensor, sample
from ruda_jax.errors import UserError

# Only the irises are blue, only the lips are green, and the lids hide nothing.
MARKED = dataclasses.replace(
    Identity.random(np.random.default_rng(0)),
    iris=(0, 0, 1),
    lips=(0, 1, 0),
    shirt=(0.5, 0.5, 0.5),
    eye_opening=1.7,
)
WEBCAM = np.array([[650.0, 0, 310], [0, 640, 250], [0, 0, 1]])
XGAZE = np.array([[960.0, 0, 111.5], [0, 960, 111.5], [0, 0, 1]])


@pytest.fixture
def marked_people(monkeypatch):
    monkeypatch.setattr(synthetic, "identity", lambda *_: MARKED)


def gaze_vector(yaw, pitch):
    return -np.array([np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)])


def project(points, intrinsics):
    return cv2.projectPoints(points, np.zeros(3), np.zeros(3), intrinsics, None)[0][:, 0]


def outlines(image, channel):
    """The filled outline of each area of a pure colour, from left to right."""
    pure = image[..., channel] > 2.5 * np.delete(image, channel, axis=-1).max(-1) + 20
    found, _ = cv2.findContours(pure.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return sorted(map(cv2.convexHull, found), key=lambda outline: outline[..., 0].mean())


def iris_centres(image):
    moments = map(cv2.moments, outlines(image, channel=2))
    return np.array([[m["m10"] / m["m00"], m["m01"] / m["m00"]] for m in moments])


def staring(yaw, pitch):
    """A domain whose heads face the camera and whose eyes look one way, in degrees."""
    still = {"gaze_range": (0, 0), "head_range": (0, 0), "head_follows": 0}
    return dataclasses.replace(SOURCE, gaze_centre=(yaw, pitch), **still)


def test_frontal_eyes_are_where_xgaze_puts_them(marked_people):
    (left, left_row), (right, right_row) = iris_centres(sample(staring(0, 0), 0, 224).image)
    assert [left_row, right_row] == pytest.approx([75, 75], abs=1)
    assert (left + right) / 2 == pytest.approx(111.5, abs=0.3)


@pytest.mark.parametrize(
    ("gaze", "direction"),
    [((20, 0), (-1, 0)), ((-20, 0), (1, 0)), ((0, 20), (0, -1)), ((0, -20), (0, 1))],
)
def test_positive_yaw_looks_left_and_positive_pitch_up(marked_people, gaze, direction):
    ahead, turned = (sample(staring(*angles), 0, 224) for angles in [(0, 0), gaze])
    np.testing.assert_allclose(np.degrees(turned.gaze), gaze)
    pixels = MARKED.eyeball_radius * np.sin(np.radians(20)) * 224 / 140
    moved = iris_centres(turned.image) - iris_centres(ahead.image)
    np.testing.assert_allclose(moved, [pixels * np.array(direction)] * 2, atol=0.5)


@pytest.mark.parametrize("index", range(8))
def test_irises_land_where_both_labels_project(marked_people, index):
    face = sample(dataclasses.replace(SOURCE, gaze_range=(25, 25)), index, 224)
    backwards = -gaze_vector(*face.head_pose)
    across = np.cross([0, 1, 0], backwards) / np.cos(face.head_pose[1])
    axes = np.array([across, np.cross(backwards, across), backwards])
    x, y, z = MARKED.eyeball
    eyeballs = np.array([[-x, y, z], [x, y, z]]) @ axes + [0, 0, 600]
    irises = eyeballs + MARKED.eyeball_radius * gaze_vector(*face.gaze)
    np.testing.assert_allclose(iris_centres(face.image), project(irises, XGAZE), atol=0.5)


def test_a_tilted_face_off_centre_in_a_full_frame_matches_its_landmarks():
    rotation, _ = cv2.Rodrigues(np.array([0.1, 0.35, 0.4]))
    gaze = gaze_vector(0.55, -0.1)
    face = Face(MARKED, rotation, np.array([90.0, -40, 400]), gaze)
    image = render(face, WEBCAM, np.full((480, 640, 3), 99, np.uint8), Light())
    landmarks = face.landmarks()

    irises = landmarks.eyeballs + MARKED.eyeball_radius * gaze
    np.testing.assert_allclose(iris_centres(image), project(irises, WEBCAM), atol=0.5)
    lips = np.concatenate(outlines(image, channel=1))[:, 0]
    ends = lips[[lips[:, 0].argmin(), lips[:, 0].argmax()]]
    np.testing.assert_allclose(ends, project(landmarks.mouth_corners, WEBCAM), atol=3)
    assert (image[:, :100] == 99).all()


def test_a_face_outside_the_frame_leaves_the_background():
    background = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)
    face = Face(MARKED, np.eye(3), np.array([900.0, 0, 500]), gaze_vector(0, 0))
    np.testing.assert_array_equal(render(face, WEBCAM, background, Light()), background)


@pytest.mark.parametrize("step", [(1, 0), (0, 1)])
def test_one_degree_shows_at_48_pixels_as_it_does_in_a_shrunken_large_picture(step):
    def change(size):
        before, after = (sample(staring(*g), 0, size).image.astype(float) for g in [(0, 0), step])
        return cv2.resize(after - before, (48, 48), interpolation=cv2.INTER_AREA).ravel()

    small, large = change(48), change(384)
    assert np.abs(small).max() >= 5
    assert np.corrcoef(small, large)[0, 1] > 0.8


@pytest.mark.parametrize("domain", [SOURCE, TARGET], ids=lambda domain: domain.name)
def test_a_sample_depends_only_on_seed_domain_and_index(domain):
    first = sample(domain, 7, 32, seed=3)
    others = [sample(domain, 8, 32, seed=3), sample(domain, 7, 32, seed=4)]
    synthetic.identity.cache_clear()
    np.testing.assert_array_equal(sample(domain, 7, 32, seed=3).image, first.image)
    np.testing.assert_array_equal(sample(domain, 7, 48, seed=3).gaze, first.gaze)
    for other in others:
        assert other.id != first.id
        assert not np.allclose(other.gaze, first.gaze)


def test_source_and_target_share_nobody():
    people = [synthetic.identity(d.name, i) for d in (SOURCE, TARGET) for i in range(d.people)]
    assert len({person.eye_x for person in people}) == SOURCE.people + TARGET.people
    assert sample(SOURCE, 0, 16).subject != sample(TARGET, 0, 16).subject


def test_a_constant_guess_is_poor_on_the_target():
    gazes = np.degrees([sample(TARGET, index, 8).gaze for index in range(60)])
    assert np.abs(gazes).max() <= 25
    assert np.linalg.norm(gazes - gazes.mean(0), axis=-1).mean() > 15


def test_sensor_response():
    rng, flat = np.random.default_rng(0), np.full((140, 140, 3), 200, np.uint8)
    assert (Sensor().record(flat, rng) == 200).all()
    assert (Sensor(cast=(1, 0.5, 4), gain=0.8, haze=0.25).record(flat, rng) == [152, 92, 255]).all()
    assert Sensor(noise=5).record(flat, rng).std() == pytest.approx(5, rel=0.03)
    flat[:, 70:] = 0
    edge = Sensor(blur_mm=4.5).record(flat, rng)[0, :, 0]
    assert edge[[65, 74]] == pytest.approx([0.841 * 200, 0.159 * 200], abs=2)  # One deviation out.


def test_a_written_dataset_holds_the_rendered_faces(tmp_path):
    write_dataset(synthetic.source("target", count=3, size=24, seed=5), tmp_path, lossless=True)
    dataset, last = open_dataset(tmp_path), sample(TARGET, 2, 24, seed=5)
    assert (len(dataset), dataset.image_size, dataset.crop) == (3, 24, XGAZE_CROP)
    np.testing.assert_array_equal(dataset[2]["image"], last.image)
    np.testing.assert_allclose(dataset[2]["gaze"], last.gaze, rtol=1e-6)


@pytest.mark.parametrize(("option", "value"), [("domain", "moon"), ("count", 10**12)])
def test_bad_options_are_named(option, value):
    with pytest.raises(UserError, match=f"--{option}"):
        synthetic.source(**{option: value})
