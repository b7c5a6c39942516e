"""ONNX export."""

import dataclasses
import functools
import importlib.util
import json
import runpy
import sys

import cv2
import jax.numpy as jnp
import numpy as np
import pytest
from absl import flags
from flax import linen as nn
from random_weights import random_faces, random_model

from ruda_jax import configs, models
from ruda_jax.crop import XGAZE_CROP
from ruda_jax.errors import UserError
from ruda_jax.models import exporting
from ruda_jax.models.network import Bins

NETWORK = models.Network("resnet8", width=4, image_size=16)
BINNED = dataclasses.replace(NETWORK, bins=Bins(28, first_deg=-42.0, step_deg=3.0))
BUNDLED = configs.load("bundled").model


class Assorted(nn.Module):
    """The layers that Flax users reach for."""

    @nn.compact
    def __call__(self, x, train, mask):
        x = nn.BatchNorm(not train)(nn.Conv(8, (4, 4), strides=2)(x))
        x = nn.Conv(8, (3, 3), feature_group_count=8, kernel_dilation=2)(nn.hard_swish(x))
        x = nn.GroupNorm(2)(nn.avg_pool(nn.silu(x), (3, 3), padding="SAME"))
        x = nn.max_pool(jnp.pad(nn.elu(x), ((0, 0), (1, 0), (0, 1), (0, 0))), (2, 2), (2, 2))
        x = jnp.concatenate([jnp.ones((len(x), 1, 8)), x.reshape(len(x), -1, 8)], axis=1)
        x += nn.MultiHeadDotProductAttention(2)(nn.LayerNorm()(x))
        x = nn.Dropout(0.5, deterministic=not train)(nn.gelu(nn.Dense(8)(nn.RMSNorm()(x))))
        return nn.softplus(x[:, 0]) + x[:, 1::2].max(1)


models.add_backbone("assorted", lambda width, backend: Assorted())


def needs_extra(test):
    missing = not importlib.util.find_spec("onnxruntime")
    return pytest.mark.peers(pytest.mark.skipif(missing, reason="no onnx extra")(test))


@needs_extra
@pytest.mark.parametrize(
    "network",
    [
        pytest.param(NETWORK, id="angles"),
        pytest.param(BINNED, id="bins"),
        pytest.param(dataclasses.replace(NETWORK, mirror=True, personal=True), id="personal"),
        pytest.param(models.Network("resnet50", 4, 37), id="bottlenecks at an odd size"),
        pytest.param(models.Network("vit_2_3_8", 4, 35, window=(0.2, 0.7, 0, 1)), id="vit"),
        pytest.param(
            dataclasses.replace(NETWORK, hidden=(9, 5), activation="leaky_relu", vector=True),
            id="an MLP to a vector",
        ),
        pytest.param(
            models.new(**{**BUNDLED, "width": 4, "weights": "random"}).network,
            id="the bundled model's window, cues and mirror",
        ),
        pytest.param(models.Network("assorted", 4, 16), id="a backbone of the user's"),
    ],
)
def test_onnx_runtime_predicts_as_jax_does(tmp_path, network):
    import onnx
    import onnxruntime

    history = ({"action": "adapt", "images": ["ada-at-home.jpg"]},)
    model = random_model(network, crop=XGAZE_CROP, history=history, precision="float32")
    path = tmp_path / "blick ä.onnx"

    assert models.export_onnx(model, path) < 0.01

    assert list(tmp_path.iterdir()) == [path]
    exported = onnx.load(path)
    onnx.checker.check_model(exported, full_check=True)
    assert {node.domain for node in exported.graph.node} == {""}
    for node in exported.graph.node:  # OpenCV 4's reader needs it.
        assert node.op_type != "Conv" or "kernel_shape" in [each.name for each in node.attribute]
    assert b"ada-at-home" not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    size = network.image_size
    assert session.get_inputs()[0].shape == ["batch", size, size, 3]
    metadata = session.get_modelmeta().custom_metadata_map
    assert metadata["output"].startswith("[yaw, pitch] in radians")
    assert json.loads(metadata["crop"]) == {"kind": "camera", "distance_mm": 600, "width_mm": 140}
    faces = random_faces(7, size)
    expected = np.degrees(model.predict(faces, batch_size=4))
    assert expected.std(0).min() > 0.05
    for count in (1, 2, 7):
        (gaze,) = session.run(["gaze"], {"faces": faces[:count]})
        np.testing.assert_allclose(np.degrees(gaze), expected[:count], atol=0.01, strict=True)
    if network.architecture.startswith("resnet") and not network.vector:
        reader = cv2.dnn.readNetFromONNX(np.fromfile(path, np.uint8))
        reader.setInput(faces)
        np.testing.assert_allclose(np.degrees(reader.forward()), expected, atol=0.01)


@needs_extra
def test_a_wrong_conversion_leaves_no_file(tmp_path, monkeypatch):
    convert = exporting._convert
    monkeypatch.setattr(exporting, "_convert", lambda _: convert(random_model(NETWORK, seed=1)))
    with pytest.raises(UserError, match="differs from JAX"):
        models.export_onnx(random_model(NETWORK), tmp_path / "gaze.onnx")
    assert not list(tmp_path.iterdir())


@needs_extra
def test_a_step_with_no_translation_is_named(tmp_path):
    class Sorting(nn.Module):
        def __call__(self, x, train, mask):
            return jnp.sort(x)

    models.add_backbone("sorting", lambda width, backend: Sorting())
    with pytest.raises(UserError, match="`sort`"):
        models.export_onnx(random_model(models.Network("sorting", 1, 16)), tmp_path / "gaze.onnx")
    assert not list(tmp_path.iterdir())


@needs_extra
def test_a_type_that_onnx_runtime_lacks_is_explained(tmp_path):
    class Halving(nn.Module):
        def __call__(self, x, train, mask):
            return jnp.sin(x.astype(jnp.bfloat16))

    models.add_backbone("halving", lambda width, backend: Halving())
    with pytest.raises(UserError, match=r"backend\.dtype"):
        models.export_onnx(random_model(models.Network("halving", 1, 16)), tmp_path / "gaze.onnx")
    assert not list(tmp_path.iterdir())


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "gaze.onnx").write_text("mine")
    model = random_model(NETWORK)
    with pytest.raises(UserError, match="already exists"):
        models.export_onnx(model, tmp_path / "gaze.onnx")
    with pytest.raises(UserError, match="is a folder"):
        models.export_onnx(model, tmp_path)
    assert (tmp_path / "gaze.onnx").read_text() == "mine"


def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(UserError, match="`onnx` extra"):
        models.export_onnx(random_model(NETWORK), tmp_path / "gaze.onnx")


@needs_extra
def test_the_command(tmp_path, monkeypatch, capsys):
    options = flags.FlagValues()  # Other verbs define the same names in the global table.
    define = functools.partial(flags.DEFINE_string, flag_values=options)
    monkeypatch.setattr(flags, "DEFINE_string", define)
    main = runpy.run_module("ruda_jax.cli.export")["main"]
    models.save(random_model(NETWORK), tmp_path / "model")

    main(options(["export", f"--model={tmp_path}", f"--output={tmp_path}/new/gaze.onnx"]))

    assert "[batch, 16, 16, 3]" in capsys.readouterr().out
    assert (tmp_path / "new/gaze.onnx").stat().st_size > 1000
