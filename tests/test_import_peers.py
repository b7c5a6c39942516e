"""Each importable layout, built in PyTorch, and what a PyTorch file may hold."""

import argparse
import os

import numpy as np
import pytest
from random_weights import random_faces, torchvision_input, torchvision_resnet

from ruda_jax import models
from ruda_jax.crop import XGAZE_CROP, Crop
from ruda_jax.errors import UserError

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")
pytest.importorskip("torchvision")


def pooled(resnet, images):
    layers = list(resnet.children())
    return torch.nn.Sequential(*layers[: layers.index(resnet.avgpool) + 1])(images).flatten(1)


def eth_xgaze(images):
    """Each of these gives a checkpoint as its project saves it, and `[yaw, pitch]` in radians."""
    net = torch.nn.Module()
    net.gaze_network = torchvision_resnet("resnet50", outputs=1000)
    net.gaze_fc = torch.nn.Sequential(torch.nn.Linear(2048, 2))
    pitch, yaw = net.gaze_fc(pooled(net.gaze_network, images)).T
    adam = torch.optim.Adam(net.gaze_fc.parameters())
    checkpoint = {
        "epoch": 25,
        "model_state": net.state_dict(),
        "optim_state": adam.state_dict(),
        "scheule_state": torch.optim.lr_scheduler.StepLR(adam, 10).state_dict(),
    }
    return checkpoint, torch.stack([yaw, pitch], 1)


def ptgaze(images):
    net = torchvision_resnet("resnet18", outputs=2)
    pitch, yaw = net(images).T
    return {"model": net.state_dict()}, torch.stack([yaw, pitch], 1)


def l2cs(images, bins=90, step=4, offset=180):
    net = torchvision_resnet("resnet50", outputs=1)
    del net.fc
    net.fc_yaw_gaze, net.fc_pitch_gaze = torch.nn.Linear(2048, bins), torch.nn.Linear(2048, bins)
    net.fc_finetune = torch.nn.Linear(2051, 3)
    features, degrees = pooled(net, images), []
    for head in (net.fc_yaw_gaze, net.fc_pitch_gaze):
        head.weight.data *= 10  # Peaked, as after training.
        degrees.append((head(features).softmax(1) * torch.arange(bins)).sum(1) * step - offset)
    return net.state_dict(), torch.stack(degrees, 1).deg2rad()


def l2cs_mpii(images):
    state, gaze = l2cs(images, bins=28, step=3, offset=42)
    return {f"module.{name}": tensor for name, tensor in state.items()}, gaze


@pytest.mark.parametrize(
    ("build", "name", "size", "crop", "order"),
    [
        (eth_xgaze, "epoch_24_ckpt.pth.tar", 224, XGAZE_CROP, "pitch,yaw"),
        (ptgaze, "eth-xgaze_resnet18.pth", 224, XGAZE_CROP, "pitch,yaw"),
        (l2cs, "L2CSNet_gaze360.pkl", 448, Crop("box"), "yaw,pitch"),
        (l2cs_mpii, "fold0.pkl", 448, XGAZE_CROP, "yaw,pitch"),
    ],
    ids=["eth_xgaze", "ptgaze", "l2cs", "l2cs_mpii"],
)
def test_a_layout_predicts_as_in_pytorch(tmp_path, build, name, size, crop, order):
    faces = random_faces(2, size)
    with torch.no_grad():
        checkpoint, expected = build(torchvision_input(faces))
    # ETH-XGaze's file is older than PyTorch's zip format.
    torch.save(checkpoint, tmp_path / name, _use_new_zipfile_serialization=build is not eth_xgaze)

    models.save(models.import_weights(tmp_path / name), tmp_path / "model")
    model = models.load(tmp_path / "model", "float32")

    assert (model.network.image_size, model.crop) == (size, crop)
    assert model.history[0]["original_order"] == order
    expected = np.degrees(expected.numpy())
    assert np.ptp(expected, axis=0).min() > 0.1 and np.ptp(expected, axis=1).min() > 0.1
    difference = np.abs(np.degrees(model.predict(faces)) - expected).max()
    print(f"{build.__name__}: {difference:.1g} degrees from PyTorch")
    assert difference < 0.01


@pytest.fixture(scope="module")
def resnet18():
    return torchvision_resnet("resnet18", outputs=2).state_dict()


def test_half_precision_parameters_in_nested_wrappers(tmp_path, resnet18):
    state = {
        f"model._orig_mod.{name}": torch.nn.Parameter(tensor.bfloat16())
        for name, tensor in resnet18.items()
    }
    torch.save({"best": {"state_dict": state}, "epoch": 3}, tmp_path / "last.ckpt")
    bias = models.import_weights(tmp_path / "last.ckpt").variables["params"]["head"]["bias"]
    np.testing.assert_array_equal(bias, resnet18["fc.bias"].bfloat16().float().flip(0))


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_cannot_run_code(tmp_path, zipped):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": MakesAFolder()}, tmp_path / "a.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(UserError, match=r"a\.pth holds a Python object .*mkdir.* run code"):
        models.import_weights(tmp_path / "a.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (torch.nn.Linear(2, 2), "state_dict"),
        ({"args": argparse.Namespace()}, "argparse.Namespace"),
        ([1, 2], "no weights"),
        (torch.zeros(3), "not a ResNet"),
        ({"x": torch.zeros(1).half().expand(10**6, 10**6)}, "is over 4 GB"),
        ({"x": torch.zeros(3, device="meta")}, "damaged"),
    ],
)
def test_other_contents_are_explained(tmp_path, content, message):
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(UserError, match=message):
        models.import_weights(tmp_path / "a.pt")


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-100], lambda _: b"", lambda _: b"<!DOCTYPE html><html>"]
)
def test_a_failed_download_is_reported(tmp_path, damage):
    path = tmp_path / "a.pkl"
    torch.save({"x": torch.zeros(100)}, path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UserError, match=r"a\.pkl is damaged"):
        models.import_weights(path)


def test_a_pytorch_with_the_known_hole_opens_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.5.1+cpu"))
    torch.save({}, tmp_path / "a.pt")
    with pytest.raises(UserError, match="upgrade torch"):
        models.import_weights(tmp_path / "a.pt")
