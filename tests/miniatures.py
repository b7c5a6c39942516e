"""Each download in miniature, written from the known scene as its authors lay it out."""

import json
import shutil

import cv2
import h5py
import numpy as np
import scene
import scipy.io
from scipy.spatial.transform import Rotation

from ruda_jax.data import open_dataset, write_dataset


def prepare(folder, source, split=None, **options):
    """Converts into a fresh `folder/out`, and opens the result."""
    shutil.rmtree(folder / "out", ignore_errors=True)
    write_dataset(source, folder / "out", **options)
    return open_dataset(folder / "out", split)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        content = cv2.imencode(path.suffix, content)[1].tobytes()
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def joined(values, separator=","):
    return separator.join(f"{value:.8g}" for value in np.ravel(values))


def xgaze(root, size=224, count=3):
    listing = {"train": ["subject0000.h5", "subject0003.h5"], "test": ["subject0001.h5"]}
    write(root / "train_test_split.json", json.dumps(listing))
    for split, names in listing.items():
        (root / split).mkdir()
        for name in names:
            with h5py.File(root / split / name, "w") as file:
                faces = np.stack([scene.patch_bgr(size)] * count)
                chunks = (1, size, size, 3)
                file.create_dataset("face_patch", data=faces, chunks=chunks, compression="lzf")
                file["face_head_pose"] = [scene.HEAD[::-1]] * count
                file["cam_index"] = np.arange(4, 4 + count)[:, None]
                if split == "train":
                    file["face_gaze"] = [scene.GAZE[::-1]] * count
    return root


def mpii_normalised(root):
    root.mkdir(parents=True)
    with h5py.File(root / "p00.mat", "w", userblock_size=512) as file:
        faces = np.stack([scene.patch_bgr(448).transpose(2, 0, 1)] * 2).astype(np.float32)
        file.create_dataset("Data/data", data=faces, chunks=(2, 1, 32, 448), compression="gzip")
        file["Data/label"] = np.float32([[*scene.GAZE[::-1], *scene.HEAD[::-1], *range(12)]] * 2)
    return root


def mpii_raw(root):
    turn = Rotation.from_matrix(scene.HEAD_ROTATION).as_rotvec()
    position = scene.CENTRE - scene.HEAD_ROTATION @ [0, 22.9, 0]
    numbers = joined([476, 758, *range(12), *turn, *position, *scene.CENTRE, *scene.TARGET], " ")
    names = ["day01/0005.jpg", "day02/0009.jpg"]
    for subject in (root / "p00", root / "p01"):
        write(subject / f"{subject.name}.txt", "".join(f"{n} {numbers} right\n" for n in names))
        for name in names:
            write(subject / name, scene.frame_bgr(scene.DISTORTION))
        (subject / "Calibration").mkdir()
        camera = {"cameraMatrix": scene.INTRINSICS, "distCoeffs": scene.DISTORTION[None]}
        scipy.io.savemat(subject / "Calibration" / "Camera.mat", camera)
    return root


def gaze360(root, direction=None):
    """Four frames: train, val, test, and one of train with no face box."""
    head = np.zeros((400, 300, 3), np.uint8)
    head[120:280, 60:220] = scene.patch_bgr(160)
    head_box = np.array([0.4, 0.3, 300 / 3382, 400 / 4096])
    face_box = np.array([80.5, 120.5, 120.5, 160.5]) / [3382, 4096, 3382, 4096]
    face_box[:2] += head_box[:2]
    if direction is None:
        direction = scene.direction(*scene.GAZE) * [-1, -1, 1]
    for frame in (131, 132, 133):
        write(root / "imgs/rec_022/head/000007" / f"{frame:06d}.jpg", head)
    metadata = {
        "recordings": np.array(["rec_000", "rec_022"], object),
        "splits": np.array(["train", "val", "test", "unused"], object),
        "recording": np.uint8([1, 1, 1, 1]),
        "person_identity": np.float64([7, 7, 7, 7]),
        "frame": np.uint16([131, 132, 133, 134]),
        "split": np.uint8([0, 1, 2, 0]),
        "gaze_dir": [direction] * 4,
        "person_head_bbox": [head_box] * 4,
        "person_face_bbox": [face_box] * 3 + [[-1] * 4],
    }
    scipy.io.savemat(root / "metadata.mat", metadata)
    return root


def eyediap(root, recordings=("1_A_CS_M", "1_A_DS_S", "12_B_FT_S"), frames=12):
    """Frame 2 is a blink, 4 has no head, 6 a short eye row and 8 no target; 3 has no row.

    Odd frames are black, so a miscounted frame shows. The world is turned and shifted, so that a
    transform used the wrong way round shows too.
    """
    turn, shift = Rotation.from_euler("xyz", [170, 12, 5], True).as_matrix(), [0.1, -0.2, 1.0]

    def world(points):
        return np.array(points) / 1000 @ turn.T + shift

    middle, across = scene.HEAD_ROTATION @ [0, -20, -45], scene.HEAD_ROTATION @ [32, 0, 0]
    eyes = [scene.CENTRE + middle + across, scene.CENTRE + middle - across]
    rotation = turn @ scene.HEAD_ROTATION @ np.diag([1, -1, -1])
    rows = {
        "head_pose.txt": [*rotation.flat, *world(scene.CENTRE - middle)],
        "eye_tracking.txt": [*scene.project(eyes).flat, *[0] * 8, *world(eyes).flat],
        "screen_coordinates.txt": [300, 200, *scene.TARGET / 1000],
        "ball_tracking.txt": [*range(6), *world(scene.TARGET)],
    }
    calibration = ["[resolution]", "640;480", "[intrinsics]"]
    calibration += [*(joined(row, ";") for row in scene.INTRINSICS), "[R]"]
    calibration += [*(joined(row, ";") for row in turn), "[T]", *map(str, shift)]
    for name in recordings:
        folder = root / "Data" / name
        write(folder / "rgb_vga_calibration.txt", "\n".join(calibration) + "\n")
        for file, row in rows.items():
            if file == ("screen_coordinates.txt" if "FT" in name else "ball_tracking.txt"):
                continue
            odd = {"h": {4: [*row[:9], 0, 0, 0]}, "e": {6: row[:5]}}.get(
                file[0], {8: [0] * len(row)}
            )
            lines = [f"{n};{joined(odd.get(n, row), ';')}" for n in range(frames) if n != 3]
            write(folder / file, "\n".join(["Head, eyes or screen", *lines]) + "\n")
        if "DS" not in name:
            states = "".join(f"{n}\t{'BK' if n == 2 else 'OK'}\n" for n in range(frames))
            write(
                root / "Annotations/GazeState/GazeStateExport/Data" / name / "gaze_state.txt",
                states,
            )
        write_video(folder / "rgb_vga.mov", frames)
    return root


def write_video(path, frames):
    video = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 30, scene.FRAME_SIZE)
    face = scene.frame_bgr()
    for number in range(frames):
        video.write(np.zeros_like(face) if number % 2 else face)
    video.release()


def gazehub(root, kind):
    """`kind` is mpii, eyediap, gaze360, eth or variant."""
    gaze, head, vector = joined(scene.GAZE), joined(scene.HEAD), scene.direction(*scene.GAZE)
    backwards = joined([scene.HEAD[0] + np.pi, -scene.HEAD[1]])
    scaled = scene.direction(*scene.SCALED_GAZE)
    tail = f"0,0,0 1,1,{scene.SCALE} 0,0,600"
    eth_gaze, eth_head, matrix = (
        joined(scene.GAZE[::-1]),
        joined(scene.HEAD[::-1]),
        joined(np.eye(3)),
    )
    files = {
        "mpii": {
            "p00": (
                "Face Left Right Origin WhichEye 3DGaze 3DHead 2DGaze 2DHead Rmat Smat GazeOrigin",
                f"p00/face/1.jpg l r day08/0069.jpg left {joined(scaled)}"
                f" 0,0,0 {joined(scene.SCALED_GAZE)} 0,0 {tail}",
            )
        },
        "eyediap": {
            "p1": (
                "Face Left Right metapath 3DGaze 3DHead 2DGaze 2DHead Rvec Svec GazeOrigin",
                f"p1/face/1.jpg l r 1_A_DS_S_16 {joined(vector)} 0,0,0 {gaze} {backwards} {tail}",
            )
        },
        "gaze360": {
            split: (
                "Face Left Right Origin 3DGaze 2DGaze",
                f"{split}/Face/1.jpg l r rec_022/head/000000/000131.jpg "
                f"{joined(vector * [-1, -1, 1])} {gaze}",
            )
            for split in ("train", "test")
        },
        "eth": {
            "train": (
                "face gaze head origin cam_index frame_index normmat",
                f"subject0000/1.jpg {eth_gaze} {eth_head} subject0000.h5 1 0 {matrix}",
            ),
            "test": (
                "face head origin cam_index frame_index normmat",
                f"subject0001/1.jpg {eth_head} subject0001.h5 1 0 {matrix}",
            ),
        },
        "variant": {"p1": ("face gaze2d head2d", f"p1/face/1.jpg {gaze} {head}")},
    }[kind]
    for stem, (header, row) in files.items():
        write(root / "Label" / f"{stem}.label", f"{header}\n{row}\n")
        write(root / "Image" / (stem if kind == "eth" else "") / row.split()[0], scene.patch_bgr())
    return root
