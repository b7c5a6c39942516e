import os
import pathlib
import subprocess
import sys

import pytest

os.environ.setdefault("EPATH_USE_TF", "0")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Tests share one GPU.


@pytest.fixture(scope="session")
def samples():
    """The folder of real sample files, which may not be redistributed."""
    default = pathlib.Path(__file__).parents[2] / "shared" / "data"
    folder = pathlib.Path(os.environ.get("RUDA_SAMPLES", default))
    if not folder.is_dir():
        pytest.skip("no real sample files; RUDA_SAMPLES names their folder")
    return folder


@pytest.fixture(scope="session")
def ruda():
    """Runs the command line, and checks that it succeeds or fails without a traceback."""

    def run(*arguments, fails=False, env=None):
        command = [sys.executable, "-m", "ruda_jax", *map(str, arguments)]
        environment = {**os.environ, **(env or {})}
        result = subprocess.run(command, capture_output=True, text=True, env=environment)
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode != 0) == fails, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def yunet(samples):
    """The face detector's file."""
    return samples / "yunet" / "face_detection_yunet_2023mar.onnx"
