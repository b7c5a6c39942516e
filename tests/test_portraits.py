"""The portrait renderer, on a drawn portrait and an egg for a head: the real ones are downloads."""

import dataclasses

import cv2
import numpy as np
import pytest

from ruda_jax.data import open_dataset, write_dataset
from ruda_jax.data_prep import portraits
from ruda_jax.data_prep.rendering import filming, heads, photographs, relief, scene
from ruda_jax.data_prep.rendering.canvas import Canvas, Light
from ruda_jax.data_prep.rendering.drawn import orientation
from ruda_jax.data_prep.rendering.people import draw_person
from ruda_jax.errors import UserError
from ruda_jax.faces.detection import FIVE_POINT_FACE

# The template's points round the eye on the left and on the right, and their mm from the nose.
EYE = {
    (22, 23): 18 + 1j, (18, 27): 45 - 1j, (21, 24): 25 - 5j, (20, 25): 32 - 7j, (19, 26): 40 - 5j,
    (30, 31): 25 + 2j, (29, 32): 32 + 3j, (28, 33): 40 + 2j, (36, 41): 34 - 11j,
    (0, 1): 32 - 3j, (4, 16): 38 - 3j, (8, 12): 26 - 3j,
    (54, 60): 5 + 33j, (87, 93): 26 + 68j, (109, 112): 72, (125, 133): 65 + 60j,
    (136, 142): 55 - 60j, (127, 131): 35 + 105j,
}  # fmt: skip
PIXELS_PER_MM, DISTANCE = 3, 3000


@pytest.fixture(scope="module")
def downloads(tmp_path_factory):
    london, ict = (tmp_path_factory.mktemp(name) for name in ("london", "ict"))
    marks = np.random.default_rng(0).uniform((-50, -50), (50, 90), (189, 2)) @ [1, 1j]
    for (left, right), place in EYE.items():
        marks[[left, right]] = -np.conj(place), place
    pixels = 2 * np.c_[marks.real + 150, marks.imag + 130]
    for name, skin in {"001_03": (150, 170, 220), "002_03": (60, 80, 120)}.items():
        cv2.imwrite(str(london / f"{name}.jpg"), np.full((600, 600, 3), skin, np.uint8))
        np.savetxt(london / f"{name}.tem", pixels, "%.2f", header="189", comments="")
    (london / "._001_03.jpg").write_bytes(b"left by macOS")

    vertices, grid = np.zeros((26_719, 3)), 7000 + np.arange(900).reshape(30, 30)
    y, x = np.mgrid[-110:120:30j, -80:80:30j]
    vertices[grid] = np.dstack([x, y, (x / 11) ** 2 + (y / 20) ** 2 - 8])
    for vertex, points in heads.LANDMARKS.items():
        vertices[vertex, :2] = marks[list(points)].mean().real, marks[list(points)].mean().imag
    quads = np.dstack([grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]]).reshape(-1, 4)
    lines = [f"v {x:.3g} {-y:.3g} {-z:.3g}" for x, y, z in (vertices / 10).tolist()]
    lines += ["f " + " ".join(f"{corner + 1}/1" for corner in quad) for quad in quads]
    expressions = [name for parts in heads.EXPRESSIONS.values() for name in parts]
    for name in ["generic_neutral_mesh", *heads.IDENTITIES, *expressions]:
        (ict / f"{name}.obj").write_text("\n".join(lines))
    return london, ict


@pytest.fixture
def marked(downloads, monkeypatch):
    """Somebody whose irises alone are blue."""
    monkeypatch.setattr(scene, "_WITH_GLASSES", 0)
    monkeypatch.setattr(scene, "_WITH_FRINGE", 0)
    london, ict = downloads
    photograph = photographs.load(london / "001_03.jpg", ict)
    person = draw_person(photograph, [photograph], heads.load(ict), np.random.default_rng(1))
    look = dataclasses.replace(
        person.look, iris=np.array([0, 0, 1]), glints=np.empty((0, 5)), lash_opacity=0
    )
    return dataclasses.replace(person, look=look, kappa=0)


def canvas_before(rotation=None, light=None):
    focal = PIXELS_PER_MM * DISTANCE
    return Canvas(
        np.zeros((150, 360, 3), np.uint8),
        np.array([[focal, 0, 180], [0, focal, 75], [0, 0, 1]]),
        np.eye(3) if rotation is None else rotation,
        np.array([0, 0, DISTANCE]),
        light or Light(),
    )


def towards(yaw_deg, pitch_deg):
    yaw, pitch = np.radians([yaw_deg, pitch_deg])
    return -np.array([np.cos(pitch) * np.sin(yaw), np.sin(pitch), np.cos(pitch) * np.cos(yaw)])


def irises(person, eyes, rotation=None):
    canvas = canvas_before(rotation)
    scene.draw(canvas, person, eyes, np.random.default_rng(0))
    red, _, blue = canvas.pixels
    return (blue > 2 * red + 0.02).astype(np.uint8)


@pytest.mark.parametrize(
    ("head", "gaze"), [((0, 0), (0, 0)), ((0, 0), (15, -12)), ((20, -10), (5, 0))]
)
def test_the_iris_lies_along_the_gaze_from_the_centre_of_the_eyeball(marked, head, gaze):
    rotation = orientation(*np.radians(head))
    eyes = marked.eyes(1e6 * towards(*gaze) @ rotation)
    # With a small iris and the lids held open, nothing hides its edge.
    eyes = [dataclasses.replace(eye, lids=eye.lids.moved(-6, 6)) for eye in eyes]
    look = dataclasses.replace(marked.look, iris_radius=3.5, pupil_radius=1)
    blue = irises(dataclasses.replace(marked, look=look), eyes, rotation)
    for start, centre in zip((0, 180), marked.eyeballs @ rotation.T, strict=True):
        left, top, width, height = cv2.boundingRect(blue[:, start : start + 180])
        found = np.array([start + left + (width - 1) / 2 - 180, top + (height - 1) / 2 - 75])
        expected = (centre + 10.5 * towards(*gaze))[:2]
        np.testing.assert_allclose(found / PIXELS_PER_MM, expected, atol=0.35)  # A pixel.


def test_lids_follow_the_gaze_and_only_a_blink_hides_the_iris(marked):
    up, ahead, down = (marked.eyes(1e6 * towards(0, pitch)) for pitch in (20, 0, -40))
    shut = marked.eyes(1e6 * towards(0, 0), blink=1)
    tops = [eyes[0].lids.upper.min() for eyes in (up, ahead, down)]
    assert tops == sorted(set(tops))
    assert ahead[0].lids.opening > down[0].lids.opening > 0.1
    assert shut[0].lids.opening == pytest.approx(0)
    assert irises(marked, down).sum() > 200
    assert not irises(marked, shut).any()


def test_rays_stop_at_the_first_surface():
    x, y = relief.places().real, relief.places().imag
    ball = -np.sqrt(np.maximum(40**2 - x * x - y * y, 0))
    canvas = canvas_before(orientation(0.6, 0.2))
    points = relief.trace(canvas, ball)
    along = -np.einsum("c,chw->hw", canvas.origin, canvas.rays)
    miss = np.linalg.norm(canvas.origin[:, None, None] + along * canvas.rays, axis=0)
    exact = canvas.origin[:, None, None] + (along - np.sqrt(abs(40**2 - miss**2))) * canvas.rays
    on_ball = (miss < 35) & (exact[2] < -15)
    assert np.linalg.norm(points - exact, axis=0)[on_ball].max() < 0.3


def test_a_ridge_casts_its_shadow_away_from_the_lamp():
    x = relief.places().real
    ridge, to_lamp = np.where(abs(x) < 5, np.float32(-20), 0), towards(45, 0)
    lamp = relief.illuminate(ridge, Light(), to_lamp, towards(0, 0), 0.3, 0)[60, :, 1]
    at = {mm: lamp[abs(x[0] - mm).argmin()] for mm in (-15, 15, 41)}
    assert at[15] < 0.1 * at[-15]
    assert at[41] == pytest.approx(at[-15], rel=0.01)


def test_faces_are_framed_as_the_finder_frames_them_and_labelled_in_that_frame():
    rng = np.random.default_rng(0)
    shots = [filming.draw_shot(FIVE_POINT_FACE, 160, rng) for _ in range(100)]
    eyes = [
        (FIVE_POINT_FACE[:2].mean(0) @ s.rotation.T + s.position) @ s.intrinsics.T for s in shots
    ]
    eyes = np.array([eye[:2] / eye[2] for eye in eyes])
    np.testing.assert_allclose(eyes.mean(0), (80, 80 - 23 * 160 / 140), atol=2)
    assert eyes.std(0).min() > 1.5  # The detector's jitter.
    for shot in shots:
        sight = shot.target - shot.centre
        np.testing.assert_allclose(towards(*np.degrees(shot.gaze)), sight / np.linalg.norm(sight))
        np.testing.assert_allclose(towards(*np.degrees(shot.head_pose)), -shot.rotation[:, 2])


def test_a_dataset_has_every_label_repeats_itself_and_leaves_people_out(downloads, tmp_path):
    for name in ("first", "again"):
        write_dataset(portraits.source(*downloads, 12, size=64, without=["2"]), tmp_path / name)
    first, again = (open_dataset(tmp_path / name) for name in ("first", "again"))
    assert first.fingerprint == again.fingerprint
    assert first.label_names == ("gaze", "head_pose", "eye_opening")
    assert set(first.subjects) == {"001"}
    assert first[0]["image"].shape == (64, 64, 3)
    assert 0.2 < np.median([face["eye_opening"] for face in first]) < 0.5
    assert "CC BY 4.0" in str(first.settings["made_from"])


def test_wrong_folders_and_damaged_files_are_named(downloads, tmp_path):
    london, ict = downloads
    with pytest.raises(UserError, match="no portraits with templates"):
        portraits.source(ict, ict)
    with pytest.raises(UserError, match=r"generic_neutral_mesh.obj is missing. --heads"):
        portraits.source(london, london)
    with pytest.raises(UserError, match="--without names 009"):
        portraits.source(london, ict, without=["9"])
    with pytest.raises(UserError, match="leaves nobody"):
        portraits.source(london, ict, without=["1", "002"])
    (tmp_path / "001_03.jpg").write_bytes((london / "001_03.jpg").read_bytes())
    (tmp_path / "001_03.tem").write_text("189\n1 2\n")
    with pytest.raises(UserError, match=r"001_03.tem does not list 189 points"):
        write_dataset(portraits.source(tmp_path, ict, 1), tmp_path / "out")
