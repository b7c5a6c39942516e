"""Renders people who follow the dots of `ruda record`, then calibrates and scores each of them.

python benchmarks/participants.py STUDY --input=PORTRAITS --heads=ICT [--moving_seconds=20]

A folder that is already in STUDY is scored as it is. Options that are not listed, such as --model
and --detector, go to `ruda calibrate` and `ruda predict`. The error is the angle, at the true
place of the eyes, between a validation dot and the point that is reported for it.
"""

import argparse
import json
import pathlib
import subprocess
import sys
import tempfile

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from ruda_jax.data_prep.rendering import filming, heads, people, photographs, scene
from ruda_jax.data_prep.rendering.canvas import Canvas, ramp
from ruda_jax.faces.camera import FieldOfView
from ruda_jax.io import encoding
from ruda_jax.io.video import Webcam
from ruda_jax.recording import dots

UNSEEN = "004,025,069,102,121,134"  # The bundled model was trained without these portraits.
SCREEN_PX, SCREEN_MM = np.array([1920, 1080]), np.array([531, 299])
FRAME, REFRESH_RATE = (1280, 720), 60
SETTLED_S = 0.6  # After a dot appears.


def in_room(pixels):
    """Screen pixels as mm from a webcam on the top edge: x to its right, y down, z to the face."""
    x, y = np.moveaxis(pixels * SCREEN_MM / SCREEN_PX, -1, 0)
    return np.stack([SCREEN_MM[0] / 2 - x, y + 15, 0 * x], axis=-1)


def shown(moving_seconds):
    """The rows of points.csv."""
    rows, start = [], 0.5
    for dot in dots.sequence(moving_seconds=moving_seconds):
        path = np.array(dot.path) * SCREEN_PX
        if dot.role == "moving":
            knots = np.linspace(start, start + dot.seconds, len(path))
            for time in np.arange(start, start + dot.seconds, 1 / REFRESH_RATE):
                rows.append((time, time, *(np.interp(time, knots, a) for a in path.T), dot.role))
        else:
            rows.append((start, start + dot.seconds, *path[0], dot.role))
        start += dot.seconds
    return rows


def looked_at(rows, times, rng):
    """`[T, 2]` pixels. A saccade starts late and takes 60 ms; pursuit trails a little."""
    knots, places, previous = [0], [SCREEN_PX / 2], None
    for start, _, x, y, role in rows:
        if role == "moving":
            knots.append(start + 0.08)
        else:
            leaves = start + 0.12 + rng.gamma(4, 0.025)
            knots += [leaves, leaves + 0.06]
            places.append(previous or places[-1])
        places.append(previous := (x, y))
    return np.stack([np.interp(times, knots, axis) for axis in np.transpose(places)], axis=-1)


def sway(times, deviations, rng):
    """`[T, len(deviations)]` slow wandering, with periods from 4 to 40 seconds."""
    shape = (6, len(deviations))
    phases = times[:, None, None] / np.exp(rng.uniform(*np.log([4, 40]), shape)) + rng.random(shape)
    return np.sin(2 * np.pi * phases).sum(axis=1) / np.sqrt(3) * deviations


def closure(times, rng):
    """How far the eyes are closed: a blink of a third of a second, about every six."""
    middles = np.cumsum(rng.uniform(2, 10, len(times)))
    return ramp(1.5 - np.abs(times[:, None] - middles).min(axis=1) / 0.11)


def render(folder, number, options):
    rng = np.random.default_rng([options.seed, int(number)])
    paths = photographs.find(options.input)
    others = [photographs.load(paths[each], options.heads) for each in options.people]
    photograph = others[options.people.index(number)]
    person = people.draw_person(photograph, others, heads.load(options.heads), rng)
    light, looks = filming.draw_light(rng), rng.integers(2**32)
    room = cv2.resize(filming.draw_room(256, rng), FRAME)
    intrinsics = FieldOfView().at_size(*FRAME).intrinsics

    rows = shown(options.moving_seconds)
    times = np.arange(0, rows[-1][1] + 0.3, 1 / options.rate)
    pixels, blinks = looked_at(rows, times, rng), closure(times, rng)
    seat = rng.normal((0, 90, 620), (25, 25, 40))
    places = seat + sway(times, (15, 6, 15), rng)
    # The head turns a fifth of the way to what the eyes looked at over the last second.
    recent = np.stack([pixels[(times <= t) & (times > t - 1)].mean(axis=0) for t in times])
    aims = places - in_room(SCREEN_PX / 2 + 0.2 * (recent - SCREEN_PX / 2))
    turns = np.column_stack([np.arctan2(aims[:, :2], aims[:, 2:]) * (1, -1), 0 * times])
    turns += np.radians(rng.normal(0, (2, 4, 2)) + sway(times, (3, 2, 1.5), rng))
    rotations = Rotation.from_euler("YXZ", turns).as_matrix()
    to_camera = Rotation.from_euler("x", np.arctan2(seat[1], seat[2]) + rng.normal(0, 0.04))
    to_camera, gain = to_camera.as_matrix(), None

    folder.mkdir(parents=True)
    with encoding.writing(folder / "calibration.mp4", Webcam(0)) as write:
        for time, target, blink, place, rotation in zip(
            times, in_room(pixels), blinks, places, rotations, strict=True
        ):
            head = to_camera @ rotation, to_camera @ place
            # Only the pixels round the head are traced.
            corners = (head[1] + [[-105, -125, 0], [105, 155, 0]]) @ intrinsics.T
            (left, top), (right, bottom) = (corners[:, :2] / corners[:, 2:]).clip(0).astype(int)
            frame, window = room.copy(), np.s_[top:bottom, left:right]
            canvas = Canvas(
                room[window], intrinsics - np.outer((left, top, 0), (0, 0, 1)), *head, light
            )
            eyes = person.eyes((target - place) @ rotation, blink)
            scene.draw(canvas, person, eyes, np.random.default_rng(looks))
            seen = canvas.pixels.transpose(1, 2, 0) * 255
            gain = gain or (130 / seen[len(seen) // 3 : -len(seen) // 3].mean()) ** 0.5
            frame[window] = (seen + 2.5 * rng.standard_normal(seen.shape, "f")).clip(0, 255)
            write(cv2.convertScaleAbs(frame, alpha=gain), time)

    lines = [f"{start:.4f},{end:.4f},{x:.1f},{y:.1f},{role}\n" for start, end, x, y, role in rows]
    (folder / "points.csv").write_text("start,end,x,y,role\n" + "".join(lines))
    names = ["width_px", "height_px", "width_mm", "height_mm"]
    screen = dict(zip(names, [*SCREEN_PX.tolist(), *SCREEN_MM.tolist()], strict=True))
    (folder / "screen.json").write_text(json.dumps(screen))
    eyes = places + rotations @ person.eyeballs.mean(axis=0)
    np.savez(folder / "truth.npz", times=times, pixels=pixels, blinks=blinks, eyes=eyes)


def degrees(eyes, pixels, others):
    a, b = in_room(pixels) - eyes, in_room(others) - eyes
    return np.degrees(np.arctan2(np.linalg.norm(np.cross(a, b), axis=-1), (a * b).sum(axis=-1)))


def table(path):
    return np.genfromtxt(path, delimiter=",", names=True, dtype=None, encoding="utf-8")


def errors(folder, gaze):
    """Degrees on the validation dots: of each dot's median point, and of single frames."""
    truth, rows = np.load(folder / "truth.npz"), np.genfromtxt(gaze, delimiter=",", names=True)
    points = np.column_stack([rows["screen_x_px"], rows["screen_y_px"]])
    frames = rows["frame"].astype(int)
    times, eyes = truth["times"][frames], truth["eyes"][frames]
    of_dots, of_frames = [], []
    for start, end, x, y, role in table(folder / "points.csv"):
        used = (times >= start + SETTLED_S) & (times < end) & np.isfinite(points[:, 0])
        if role == "validation":
            dot = np.array([x, y])
            of_dots.append(degrees(eyes[used].mean(axis=0), np.median(points[used], axis=0), dot))
            of_frames.extend(degrees(eyes[used], points[used], dot))
    return np.mean(of_dots), np.mean(of_frames)


def score(folder, passed_on):
    def ruda(*arguments):
        command = [sys.executable, "-m", "ruda_jax", *arguments, *passed_on]
        if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            sys.exit(result.stderr)

    with tempfile.TemporaryDirectory() as scratch:
        fit, gaze = f"{scratch}/fit.json", f"{scratch}/gaze.csv"
        ruda("calibrate", f"--input={folder}", f"--output={fit}")
        ruda("predict", f"--input={folder}/calibration.mp4", f"--screen={fit}", f"--output={gaze}")
        return errors(folder, gaze)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("study", type=pathlib.Path)
    parser.add_argument("--input", type=pathlib.Path, help="the London Set's portraits")
    parser.add_argument("--heads", type=pathlib.Path, help="ICT-FaceKit")
    parser.add_argument("--people", type=lambda text: text.split(","), default=UNSEEN)
    parser.add_argument("--rate", type=float, default=5, help="frames a second")
    parser.add_argument("--moving_seconds", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--render_only", action="store_true")
    options, passed_on = parser.parse_known_args()

    results = []
    for number in options.people:
        if not (folder := options.study / f"p{number}").exists():
            if not (options.input and options.heads):
                parser.error(f"--input and --heads are needed to render {folder}")
            render(folder, number, options)
        if not options.render_only:
            results.append(score(folder, passed_on))
            print("{}: {:.2f} degrees a dot, {:.2f} a frame".format(folder.name, *results[-1]))
    if results:
        print("mean: {:.2f} degrees a dot, {:.2f} a frame".format(*np.mean(results, axis=0)))


if __name__ == "__main__":
    main()
