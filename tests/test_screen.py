"""Screen calibration, in scenes whose geometry is known."""

import itertools

import numpy as np
import pytest
from filming import degrees_between, unit
from scipy.spatial.transform import Rotation

from ruda_jax.errors import UserError
from ruda_jax.faces.screen import Looks
from ruda_jax.faces.screen_fit import fit_screen

GRID = np.array(list(itertools.product((100, 960, 1820), (80, 540, 1000))), float)
# Millimetres per pixel, the tilt in degrees, and the camera's place in the screen's own frame.
SETUPS = {
    "laptop": (0.18, (0, 0, 0), (173, -8, 0)),
    "tilted on a monitor": (0.28, (-12, 3, 1), (269, -30, 15)),
    "below and to the side": (0.28, (20, -8, 0), (120, 330, 20)),
}


class Scene:
    def __init__(self, setup, offset_deg=(3, -4), gain=(1, 1), noise_deg=0, seed=0):
        self.pixel_mm, tilt, self.camera = SETUPS[setup]
        self.turn = Rotation.from_euler("xyz", tilt, degrees=True)
        self.offset, self.gain, self.noise = np.radians(offset_deg), gain, np.radians(noise_deg)
        self.rng = np.random.default_rng(seed)
        self.seat = self.place(np.array([960, 400]), 600)

    def place(self, pixels, out_mm=0):
        """The screen's x runs to the person's right, which is the camera's left."""
        flat = np.insert(pixels * self.pixel_mm, 2, out_mm, axis=-1)
        return self.turn.apply((flat - self.camera) * (-1, 1, 1))

    def looks(self, pixels, origins, roll_deg=0):
        origins = np.broadcast_to(origins, (len(pixels), 3))
        roll = Rotation.from_euler("z", roll_deg, degrees=True)
        turns = [(roll * Rotation.align_vectors([[0, 0, 1]], [o])[0]).as_matrix() for o in origins]
        x, y, z = np.einsum("nij,nj->in", turns, unit(self.place(pixels) - origins))
        angles = np.stack([np.arctan2(-x, -z), np.arcsin(-y)], -1) * self.gain + self.offset
        return Looks(origins, np.array(turns), self.rng.normal(angles, self.noise))

    def errors_after_moving(self, screen):
        """Degrees, at other points, with the head 10 cm away in any direction and tilted."""
        self.noise = 0
        pixels = self.rng.uniform(0, (1920, 1080), (100, 2))
        origins = self.seat + 100 * unit(self.rng.normal(size=(100, 3)))
        located = screen.locate(self.looks(pixels, origins, roll_deg=10))
        return degrees_between(self.place(located) - origins, self.place(pixels) - origins)


@pytest.mark.parametrize("setup", SETUPS)
def test_nine_points_with_a_still_head_hold_after_it_moves(setup):
    scene = Scene(setup)
    errors = scene.errors_after_moving(fit_screen(scene.looks(GRID, scene.seat), GRID).screen)
    assert errors.mean() < 1
    # A still head cannot tell an offset from a turned screen, which tells with an unusual camera.
    assert errors.max() < (1.5 if setup == "below and to the side" else 1)


@pytest.mark.parametrize("setup", SETUPS)
def test_a_moving_head_also_gives_the_offset_and_the_gain(setup):
    scene = Scene(setup, gain=(0.85, 0.75))
    origins = scene.seat + scene.rng.normal(0, 50, (9, 3))
    screen = fit_screen(scene.looks(GRID, origins), GRID).screen
    assert scene.errors_after_moving(screen).max() < 0.2
    assert np.degrees(screen.offset) == pytest.approx([3, -4], abs=0.5)
    assert screen.gain == pytest.approx([0.85, 0.75], abs=0.02)


def test_noise_averages_out_and_blinks_are_ignored():
    scene, pixels = Scene("tilted on a monitor", noise_deg=1.5), np.repeat(GRID, 10, axis=0)
    looks = scene.looks(pixels, scene.seat + scene.rng.normal(0, 15, (90, 3)))
    looks.angles[:4, 1] -= 0.5
    fit = fit_screen(looks, pixels)
    assert scene.errors_after_moving(fit.screen).mean() < 1
    assert 1.5 < fit.error_deg < 4.5


def test_the_screens_size_gives_true_degrees_for_a_model_with_a_low_gain():
    scene = Scene("laptop", gain=(0.6, 0.6))
    screen = fit_screen(scene.looks(GRID, scene.seat), GRID, scene.pixel_mm).screen
    truth = degrees_between(*(scene.place(GRID[[0, 8]]) - scene.seat))
    assert screen.degrees(scene.seat, GRID[0], GRID[8]) == pytest.approx(truth, rel=0.05)


def test_the_plain_map_is_taken_where_no_scene_fits():
    looks = Scene("laptop").looks(GRID, (0, 90, 600))
    looks = looks._replace(angles=GRID @ np.array([[2, 1], [1, -3]]) / 10_000)
    fit = fit_screen(looks, GRID)
    assert fit.routes["plain map"]["share"] == 1 and fit.routes["3D scene"]["error_px"] > 20
    np.testing.assert_allclose(fit.screen.locate(looks), GRID, atol=0.1)


def test_mirrored_coordinates_are_fitted_as_given():
    scene = Scene("laptop")
    looks, mirrored = scene.looks(GRID, scene.seat), (1920, 0) + GRID * (-1, 1)
    np.testing.assert_allclose(fit_screen(looks, mirrored).screen.locate(looks), mirrored, atol=3)


def test_a_gaze_away_from_the_screen_has_no_pixel():
    scene = Scene("laptop")
    looks = scene.looks(GRID, scene.seat)
    screen = fit_screen(looks, GRID).screen
    assert np.isnan(screen.locate(looks._replace(angles=np.full((9, 2), (3, 0))))).all()


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (np.tile(GRID[[0, 2, 6, 8]], (3, 1)), "at least 5"),
        (GRID[:1], "at least 5"),
        (np.linspace((0, 0), (1900, 1000), 9).round(), "one line"),
    ],
)
def test_too_few_or_collinear_points_are_refused(pixels, message):
    scene = Scene("laptop")
    with pytest.raises(UserError, match=message):
        fit_screen(scene.looks(pixels, scene.seat), pixels)


@pytest.mark.parametrize("order", [[4, 8, 0, 6, 2, 3, 1, 5, 7], [4] * 9])
def test_looks_that_do_not_follow_the_points_are_refused(order):
    scene = Scene("laptop")
    with pytest.raises(UserError, match="does not follow"):
        fit_screen(scene.looks(GRID[order], scene.seat), GRID)
