"""The bundled model, published models by name, and the pinned download."""

import csv
import hashlib
import http.server
import json
import threading

import numpy as np
import pytest
import safetensors.numpy
import tiny
from huggingface_hub import constants
from test_import import PTGAZE

from ruda_jax import models
from ruda_jax.cli.model_flag import ModelFlag
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.data.source import USUAL_SIZE
from ruda_jax.errors import UserError
from ruda_jax.faces import detection
from ruda_jax.io import hub
from ruda_jax.models import loading, storage

WEIGHTS = safetensors.numpy.save(PTGAZE)


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A hub on this machine, which gives `served.content` for every file and lists the requests."""

    class Hub(http.server.BaseHTTPRequestHandler):
        content, paths = WEIGHTS, []

        def do_HEAD(self):
            self.send_response(200)
            self.send_header("X-Repo-Commit", self.path.split("/")[-2])
            self.send_header("ETag", hashlib.sha256(self.content).hexdigest())
            self.send_header("Content-Length", str(len(self.content)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.content)

        def log_request(self, *_):
            if "/resolve/" in self.path:
                self.paths.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.chdir(tmp_path)
        yield Hub
        server.shutdown()


def test_a_published_model_is_downloaded_once_and_its_terms_shown(served, monkeypatch, caplog):
    file, terms = loading.PUBLISHED["ptgaze"]
    pinned = file._replace(sha256=hashlib.sha256(WEIGHTS).hexdigest())
    monkeypatch.setitem(loading.PUBLISHED, "ptgaze", loading.Published(pinned, terms))

    model = models.load("ptgaze", "float32")

    assert set(served.paths) == {f"/{file.repository}/resolve/{file.revision}/model.safetensors"}
    assert (model.precision, model.crop) == ("float32", XGAZE_CROP)
    np.testing.assert_array_equal(model.variables["params"]["head"]["bias"], [1, 0])
    assert "CC BY-NC-SA" in caplog.text
    served.paths.clear()
    assert storage.fingerprint(models.load("ptgaze")) == storage.fingerprint(model)
    assert not served.paths


@pytest.mark.parametrize("name", loading.PUBLISHED)
def test_other_bytes_than_the_pinned_ones_are_refused(served, name):
    with pytest.raises(UserError, match=r"wrong checksum\. Delete .*cache"):
        models.load(name)


def test_the_detector_is_pinned(served):
    with pytest.raises(UserError, match=r"wrong checksum.*--detector=FILE"):
        detection.Detector()


def test_the_real_detector_has_the_pinned_checksum(served, samples):
    served.content = (samples / "yunet" / detection.YUNET.name).read_bytes()
    assert detection.Detector().path == hub.download(detection.YUNET, "")


def test_a_folder_wins_over_a_published_name(served):
    models.save(models.load(tiny.MODEL), "ptgaze")
    assert models.load("ptgaze").network.image_size == 16
    assert not served.paths


@pytest.mark.parametrize("name", ["ptgase", ""])
def test_a_mistyped_name_is_told_the_names(served, name):
    with pytest.raises(UserError, match="ptgaze, l2cs, unigaze"):
        models.load(name)
    assert not served.paths


def test_the_help_lists_the_published_names(monkeypatch):
    monkeypatch.setattr("absl.flags.DEFINE_string", lambda name, default, help: help)
    assert all(name in ModelFlag().flag for name in loading.PUBLISHED)


def with_bundled(folder, *arguments):
    loading.BUNDLED = folder
    tiny.ruda(*arguments)


def test_without_a_name_the_bundled_model_is_used(tmp_path):
    command = "predict", f"--input={tiny.FACES}", "--output=-"
    run = tiny.Process(tmp_path, with_bundled, tiny.MODEL, *command)
    assert run.wait() == 0
    rows = list(csv.DictReader(run.stdout.splitlines()))[:3]
    expected = json.loads((tiny.MODEL.parent / "expected.json").read_text())["model_predicts"]
    gaze = [[float(row[name]) for name in ("yaw_deg", "pitch_deg")] for row in rows]
    np.testing.assert_allclose(gaze, np.degrees(expected), atol=0.01)


def test_a_missing_bundled_model_is_explained(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "BUNDLED", tmp_path)
    with pytest.raises(UserError, match="--model"):
        models.load()


@pytest.mark.skipif(not loading.BUNDLED.exists(), reason="no bundled model")
def test_prepare_media_cuts_faces_that_suit_the_bundled_model():
    model = models.load()
    assert model.crop == XGAZE_CROP and model.network.image_size <= USUAL_SIZE
