import cv2
import numpy as np
import pytest
import scipy.io

from ruda_jax.errors import UserError
from ruda_jax.faces.camera import Camera, FieldOfView, read_camera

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


def test_reads_real_files(samples):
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
        (ROS.replace("plumb_bob", "equidistant"), "lens model"),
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
