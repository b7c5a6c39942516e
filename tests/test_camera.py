import cv2
import numpy as np
import pytest
import scipy.io

from ruda_jax.errors import UserError
from ruda_jax.faces.camera import Camera, FieldOfView
from ruda_jax.faces.camera_files import read_camera

MATRIX = np.array([[990.5, 0, 630.25], [0, 995, 365], [0, 0, 1]])
LENS = np.array([-0.16, 0.67, -0.001, -0.003, -1.02])
ROS = """image_width: 1280
image_height: 720
camera_name: front
camera_matrix:
  rows: 3
  cols: 3
  data: [990.5, 0, 630.25, 0, 995, 365, 0, 0, 1]
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: [-0.16, 0.67, -0.001, -0.003, -1.02]
"""
ECHOED = """header:
  frame_id: "front"
height: 720
width: 1280
distortion_model: "plumb_bob"
D: [-0.16, 0.67, -0.001, -0.003, -1.02]
K: [990.5, 0.0, 630.25, 0.0, 995.0, 365.0, 0.0, 0.0, 1.0]
roi:
  height: 0
  width: 0
---
"""
OST = """# oST version 5.0 parameters


[image]

width
1280

height
720

[narrow_stereo]

camera matrix
990.500000 0.000000 630.250000
0.000000 995.000000 365.000000
0.000000 0.000000 1.000000

distortion
-0.160000 0.670000 -0.001000 -0.003000 -1.020000

rectification
1.000000 0.000000 0.000000
"""
KALIBR = """cam0:
  cam_overlaps: []
  camera_model: pinhole
  distortion_coeffs: [-0.16, 0.67, -0.001, -0.003]
  distortion_model: radtan
  intrinsics: [990.5, 995, 630.25, 365]
  resolution: [1280, 720]
  rostopic: /cam0/image_raw
"""
DUMPED_LISTS = """camera_matrix:
- - 990.5
  - 0.0
  - 630.25
- - 0.0
  - 995.0
  - 365.0
- - 0.0
  - 0.0
  - 1.0
dist_coeff:
- - -0.16
  - 0.67
  - -0.001
  - -0.003
  - -1.02
"""


@pytest.mark.parametrize("suffix", ["xml", "yml", "json"])
@pytest.mark.parametrize(
    "keys", [("Camera_Matrix", "Distortion_Coefficients"), ("camera_matrix", "cam_distortion")]
)
def test_reads_what_opencv_writes(tmp_path, suffix, keys):
    storage = cv2.FileStorage(str(tmp_path / f"camera.{suffix}"), cv2.FILE_STORAGE_WRITE)
    storage.write(keys[0], MATRIX)
    storage.write(keys[1], LENS[None])
    storage.release()
    camera = read_camera((tmp_path / f"camera.{suffix}").rename(tmp_path / "caméra"))
    np.testing.assert_allclose(camera.intrinsics, MATRIX)
    np.testing.assert_allclose(camera.distortion, LENS)


@pytest.mark.parametrize("text", [ROS, "\ufeff\n" + ROS.replace("\n", "\r\n"), DUMPED_LISTS])
def test_reads_plain_yaml(tmp_path, text):
    (tmp_path / "camera.yaml").write_bytes(text.encode())
    camera = read_camera(tmp_path / "camera.yaml")
    np.testing.assert_allclose(camera.intrinsics, MATRIX)
    np.testing.assert_allclose(camera.distortion, LENS)


@pytest.mark.parametrize(
    ("text", "count", "fisheye"),
    [
        (2 * ECHOED, 5, False),
        (ECHOED.lower(), 5, False),
        (OST, 5, False),
        (KALIBR, 4, False),
        (KALIBR.replace("radtan", "equidistant"), 4, True),
        (ROS.replace("plumb_bob", "equidistant").replace("-1.02", "0"), 4, True),
    ],
    ids=["ROS 1", "ROS 2", "ost.txt", "Kalibr", "Kalibr's fisheye", "ROS's fisheye"],
)
def test_reads_ros_and_kalibr(tmp_path, text, count, fisheye):
    (tmp_path / "camera").write_text(text)
    camera = read_camera(tmp_path / "camera")
    np.testing.assert_allclose(camera.intrinsics, MATRIX)
    np.testing.assert_allclose(camera.distortion, LENS[:count])
    assert (camera.size, camera.at_size(640, 360).fisheye) == ((1280, 720), fisheye)


@pytest.mark.parametrize("suffix", ["xml", "yml", "json"])
def test_reads_the_size_and_lens_model_that_opencvs_tools_state(tmp_path, suffix):
    storage = cv2.FileStorage(str(path := tmp_path / f"camera.{suffix}"), cv2.FILE_STORAGE_WRITE)
    storage.startWriteStruct("cameraResolution", cv2.FileNode_SEQ | cv2.FileNode_FLOW)
    for side in (1280, 720):
        storage.write("", side)
    storage.endWriteStruct()
    storage.write("cameraMatrix", MATRIX)
    storage.write("dist_coeffs", LENS[:4, None])
    storage.write("fisheye_model", 1)
    storage.release()
    camera = read_camera(path).at_size(640, 360)
    assert camera.fisheye and camera.intrinsics[0, 0] == pytest.approx(990.5 / 2)


@pytest.mark.parametrize(
    "note",
    [
        "k1: -0.16\nk2: 0.67",
        "camera_model: Logitech C920",
        "resolution: 1280x720",
        "image_size: [720, 1280]",
    ],
)
def test_notes_beside_a_calibration_do_not_spoil_it(tmp_path, note):
    (tmp_path / "camera").write_text(ROS + note)
    camera = read_camera(tmp_path / "camera")
    np.testing.assert_allclose(camera.describe(), [*MATRIX.ravel(), *LENS, 1280, 720])


def write_arrays(folder):
    scipy.io.savemat(
        folder / "Camera.mat", {"cameraMatrix": MATRIX, "distCoeffs": LENS, "rvecs": 1}
    )
    np.savez(folder / "camera.npz", mtx=MATRIX, dist=LENS[None])
    return folder / "Camera.mat", folder / "camera.npz"


def test_reads_matlab_and_numpy(tmp_path):
    for camera in map(read_camera, write_arrays(tmp_path)):
        np.testing.assert_array_equal(camera.intrinsics, MATRIX)
        np.testing.assert_array_equal(camera.distortion, LENS)


def test_a_damaged_file_is_read_or_refused(tmp_path):
    rng, refused = np.random.default_rng(0), 0
    for whole in [text.encode() for text in (ROS, ECHOED, OST, KALIBR)] + [
        path.read_bytes() for path in write_arrays(tmp_path)
    ]:
        for start in rng.integers(len(whole), size=20):
            rest = whole[start + rng.integers(9) :] if whole.isascii() else b""
            (tmp_path / "camera").write_bytes(
                whole[:start] + bytes([rng.choice(list(b"[{:-&9\n"))]) + rest
            )
            try:
                assert np.isfinite(read_camera(tmp_path / "camera").describe()).all()
            except UserError:
                refused += 1
    assert refused > 40


def test_reads_real_files(samples):
    assert read_camera(samples / "mpiifacegaze/Camera.mat").at_size(1280, 720).distortion.size == 5
    published = scipy.io.loadmat(samples / "mpiifacegaze/Camera.mat")
    camera = read_camera(samples / "calibration/cameraCalib.xml").at_size(1280, 720)
    np.testing.assert_allclose(camera.intrinsics, published["cameraMatrix"])
    np.testing.assert_allclose(camera.distortion, published["distCoeffs"][0])
    assert (
        read_camera(samples / "calibration/cam00.xml").at_size(6000, 4000).intrinsics[0, 2] == 3e3
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "camera.yaml"),
        ("<opencv_storage><a>", "line 1, is not well-formed"),
        (ROS.replace("camera_matrix", "other"), "no camera_matrix"),
        (ROS.replace("990.5", "990,5"), "9 numbers"),
        (ROS.replace("0, 630.25, 0, 995, 365, 0, 0", "0, 0, 0, 995, 0, 630, 365"), "row by row"),
        (ROS.replace("plumb_bob", "equidistant"), "a fisheye has 4"),
        (KALIBR.replace("radtan", "fov"), "lens model fov"),
        (ROS + "fisheye_model: 1", "fisheye and plumb_bob"),
        (KALIBR.replace("distortion_model", "note"), "either lens model"),
        (KALIBR.replace("pinhole", "omni"), "camera_model pinhole"),
        (KALIBR + KALIBR.replace("cam0", "cam1"), "several cameras"),
        (ROS + f"K2: {MATRIX.tolist()}", "several cameras"),
        (ROS + "resolution: [640, 360]", "two sizes"),
        (ROS.replace("990.5", "0.86"), "normalised"),
        (ROS.replace("1280", "320"), "does not fit"),
    ],
)
def test_refuses_bad_files(tmp_path, text, message):
    (tmp_path / "camera.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_camera(tmp_path / "camera.yaml")


def test_a_known_size_scales_to_the_same_shape():
    centred = Camera(np.array([[1000, 0, 639.5], [0, 1000, 359.5], [0, 0, 1]]), size=(1280, 720))
    expected = [[500, 0, 319.5], [0, 500, 179.5], [0, 0, 1]]
    np.testing.assert_allclose(centred.at_size(640, 360).intrinsics, expected)


@pytest.mark.parametrize("size", [None, (1280, 720)])
@pytest.mark.parametrize("frame", [(640, 480), (1280, 960), (720, 1280)])
def test_refuses_another_resolution(size, frame):
    with pytest.raises(UserError, match=f"{frame[0]}x{frame[1]}"):
        Camera(MATRIX, LENS, size).at_size(*frame)


def test_field_of_view_spans_the_longer_side():
    assert FieldOfView(90).at_size(480, 640).intrinsics[0, 0] == pytest.approx(320)
    with pytest.raises(UserError, match="degrees"):
        FieldOfView(1.05)
