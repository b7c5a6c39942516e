"""Importing safetensors, hub names and mistakes. `test_import_peers` checks the predictions."""

import gzip
import hashlib
import json
import sys

import huggingface_hub
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
import tiny

from ruda_jax import models
from ruda_jax.crop import Crop
from ruda_jax.errors import UserError
from ruda_jax.models import state_dicts


def trunk():
    """A ResNet-8 of width 4, under torchvision's names."""
    rng, state = np.random.default_rng(0), {}

    def add(conv, norm, *shape):
        state[f"{conv}.weight"] = rng.random(shape, np.float32)
        for leaf in ("weight", "bias", "running_mean", "running_var"):
            state[f"{norm}.{leaf}"] = rng.random(shape[0], np.float32)
        state[f"{norm}.num_batches_tracked"] = np.array(7)

    add("conv1", "bn1", 4, 3, 7, 7)
    for stage, (before, after) in enumerate([(4, 4), (4, 8), (8, 16)], 1):
        block = f"layer{stage}.0"
        add(f"{block}.conv1", f"{block}.bn1", after, before, 3, 3)
        add(f"{block}.conv2", f"{block}.bn2", after, after, 3, 3)
        if stage > 1:
            add(f"{block}.downsample.0", f"{block}.downsample.1", after, before, 1, 1)
    return state


def linear(name, rows, first=0, features=16):
    """Its biases count up from `first`, and each row of weights equals its bias."""
    bias = np.arange(first, first + rows, dtype=np.float32)
    return {f"{name}.weight": np.tile(bias[:, None], features), f"{name}.bias": bias}


def branch(name):
    return linear(f"{name}.0", 16) | linear(f"{name}.2", 1)


def prefixed(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def without(name, state):
    return {other: tensor for other, tensor in state.items() if other != name}


PTGAZE = trunk() | linear("fc", 2)
XGAZE = prefixed("gaze_network.", trunk() | linear("fc", 1000)) | linear("gaze_fc.0", 2)
L2CS = trunk() | linear("fc_yaw_gaze", 90) | linear("fc_pitch_gaze", 90, first=90)


@pytest.fixture
def write(tmp_path):
    def write(state, name="gewichte ä.safetensors"):
        safetensors.numpy.save_file(state, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture
def hub(monkeypatch, write):
    """Stands in for the hub, and lists what was asked of it."""
    requests = []

    def download(repository, file, revision):
        requests.append((repository, file))
        if repository == "nobody/nothing":
            raise huggingface_hub.errors.LocalEntryNotFoundError("no")
        return str(write(PTGAZE))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return requests


@pytest.mark.parametrize(
    ("state", "layout", "bias"),
    [
        (PTGAZE, "ptgaze", [1, 0]),
        (prefixed("module.", XGAZE), "ETH-XGaze", [1, 0]),
        (prefixed("module.module.", L2CS), "L2CS-Net (Gaze360)", range(180)),
    ],
)
def test_the_layout_is_recognised_and_yaw_comes_first(write, state, layout, bias):
    model = models.import_weights(write(state))
    head = model.variables["params"]["head"]
    assert model.history[0]["layout"] == layout
    assert (model.network.architecture, model.network.width) == ("resnet8", 4)
    np.testing.assert_array_equal(head["bias"], bias)
    np.testing.assert_array_equal(head["kernel"], np.tile(bias, (16, 1)))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16, np.float64])
def test_other_float_types_under_any_file_name(write, dtype):
    state = {name: tensor.astype(dtype) for name, tensor in PTGAZE.items()}
    scale = models.import_weights(write(state, "model.bin")).variables["params"]["stem"]["scale"]
    np.testing.assert_array_equal(scale, state["bn1.weight"].astype(np.float32), strict=True)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (trunk() | linear("fc", 1000), "ImageNet classifier.*--config.model.weights"),
        (trunk(), "bare trunk"),
        (trunk() | linear("fc", 5), r"unknown layout: fc.weight \(5, 16\)"),
        (trunk() | linear("fc_yaw", 66) | linear("fc_pitch", 66), "unknown layout"),
        (trunk() | linear("gaze", 2) | linear("pose", 2), "unknown layout"),
        (trunk() | linear("yaw_left", 1) | linear("yaw_right", 1), "unknown layout"),
        (trunk() | linear("yaw_pitch.0", 1) | linear("yaw_pitch.1", 1), "unknown layout"),
        (trunk() | branch("yaw") | branch("pitch"), "unknown layout"),
        (trunk() | linear("gaze", 2), "do not show the order.*--order=yaw,pitch"),
        (PTGAZE | {"layer1.0.conv2.bias": np.ones(4)}, "lacks: 'layer1.0.conv2.bias'"),
        ({"params/head/kernel": np.ones(1)}, "Pass its folder as --model"),
        (L2CS | linear("fc_pitch_gaze", 28), "unknown layout"),
        (linear("vit.head", 2), "not a ResNet.*vit.head"),
        (PTGAZE | linear("layer1.0.se.fc1", 2), "a layer that ptgaze lacks.*se.fc1"),
        (PTGAZE | {"layer1.1.conv1.weight": np.zeros(1)}, "another architecture"),
        (PTGAZE | {"layer2.0.conv2.weight": np.zeros((8, 1, 3, 3))}, "layer2.0.conv2.weight"),
        (without("bn1.running_var", PTGAZE), "lack bn1.running_var"),
        (without("conv1.weight", PTGAZE), "another architecture"),
        (trunk() | linear("fc", 2, features=9), "fc.weight"),
        (prefixed("backbone.", PTGAZE) | linear("offset", 2), "lacks: 'offset.weight'"),
        (prefixed("ema.", PTGAZE) | prefixed("model.", PTGAZE), "several networks"),
    ],
)
def test_what_cannot_be_imported_is_explained(write, state, message):
    with pytest.raises(UserError, match=f"ä.safetensors.*{message}"):
        models.import_weights(write(state))


@pytest.mark.parametrize(
    ("state", "options", "message"),
    [
        (PTGAZE, {"order": "x,y,z"}, "does not name its 2 outputs"),
        (PTGAZE, {"order": "yaw,yaw"}, "does not name its 2 outputs"),
        (trunk() | linear("fc", 3), {"order": "yaw,pitch"}, "--order=yaw,pitch,_"),
        (L2CS, {"order": "-yaw,pitch"}, "binned"),
        (PTGAZE, {"mean": [123.7, 116.3, 103.5]}, "Divide yours by 255"),
        (PTGAZE, {"std": [0.5, 0.5]}, "one value, or three"),
        (PTGAZE, {"activation": "swish"}, "is none of relu"),
        (PTGAZE, {"units": "deg"}, "radians or degrees"),
    ],
)
def test_options_that_do_not_fit_are_explained(write, state, options, message):
    with pytest.raises(UserError, match=message):
        models.import_weights(write(state), **options)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.safetensors",
            b"version https://git-lfs.github.com/spec/v1\noid sha256:",
            "LFS pointer",
        ),
        ("a.pth", b"\x08\x07\x12\x07pytorch\x1a\x052.1.0", "an ONNX model"),
        ("a.pth", b"\n<!DOCTYPE html><html>", "a web page"),
        ("a.h5", b"\x89HDF\r\n\x1a\n", "HDF5"),
        ("a.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite"),
        ("a.tar.gz", gzip.compress(b"weights", mtime=0), "gzip"),
        ("a.zip", b"PK\x05\x06" + bytes(18), "zip archive"),
    ],
)
def test_other_formats_are_named_without_pytorch(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        models.import_weights(tmp_path / name)


def test_a_file_that_is_cut_short(write):
    path = write(PTGAZE)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(UserError, match="not a whole safetensors file"):
        models.import_weights(path)


def test_a_file_past_the_limit(write, monkeypatch):
    monkeypatch.setattr(state_dicts, "MAX_BYTES", 100)
    with pytest.raises(UserError, match="is over"):
        models.import_weights(write(PTGAZE))


def test_a_pytorch_file_without_pytorch(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    (tmp_path / "a.pth").write_bytes(b"PK\x03\x04")
    with pytest.raises(UserError, match="pip install torch"):
        models.import_weights(tmp_path / "a.pth")


@pytest.mark.parametrize(
    ("name", "repository", "file"),
    [
        ("owner/gaze-v1.2", "owner/gaze-v1.2", "model.safetensors"),
        ("py-feat/l2cs", "py-feat/l2cs", "l2cs_gaze360_resnet50.safetensors"),
        ("hf://owner/gaze/folds/0.safetensors", "owner/gaze", "folds/0.safetensors"),
    ],
)
def test_a_hub_name(hub, name, repository, file):
    assert models.import_weights(name).history[0]["source"] == f"hf://{repository}/{file}"
    assert hub == [(repository, file)]


def test_a_name_that_the_hub_lacks(hub):
    with pytest.raises(UserError, match=r"could not download model\.safetensors from .*/nobody/"):
        models.import_weights("nobody/nothing")


@pytest.mark.parametrize("name", ["missing/a.PTH", "folder/a", "folder", "a/b/c", "https://a/b.pt"])
def test_a_mistyped_path_is_not_sent_to_the_hub(hub, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "folder").mkdir()
    with pytest.raises(UserError, match="is not a file"):
        models.import_weights(name)
    assert not hub


def test_a_local_file_wins_over_a_hub_name(hub, write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "owner").mkdir()
    write(L2CS, "owner/gaze")
    assert models.import_weights("owner/gaze").network.bins.count == 90
    assert not hub


def test_the_command(ruda, write, tmp_path):
    path, output = write(PTGAZE), tmp_path / "model"
    command = ["import", f"--weights={path}", f"--output={output}"]
    feeding = ["--channels=bgr", "--mean=0.1,0.2,0.3", "--std=0.5"]

    result = ruda(*command, "--order=yaw,pitch", "--size=96", "--crop=box", *feeding)

    assert "Read as ptgaze" in result.stderr
    model = models.load(output)
    assert (model.network.image_size, model.crop) == (96, Crop("box"))
    assert (model.network.mean, model.network.std) == ((0.3, 0.2, 0.1), (0.5, 0.5, 0.5))
    np.testing.assert_array_equal(model.variables["params"]["head"]["bias"], [0, 1])
    assert json.loads((output / "model.json").read_text())["history"] == [
        {
            "action": "import",
            "source": path.name,
            "sha256": hashlib.sha256(path.read_bytes()).hexdigest(),
            "layout": "ptgaze",
            "original_order": "yaw,pitch",
        }
    ]
    assert "already exists" in ruda(*command, fails=True).stderr


def test_a_saved_model_takes_a_stated_crop_and_label_form(ruda, tmp_path):
    before = models.load(tiny.MODEL)
    assert before.labels == "rotated"  # Its description does not say.
    ruda(
        "import", f"--weights={tiny.MODEL}", f"--output={tmp_path}", "--crop=box", "--labels=scaled"
    )
    after = models.load(tmp_path)
    assert (after.crop, after.labels, after.history) == (Crop("box"), "scaled", before.history)
