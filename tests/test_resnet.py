"""The Flax ResNets against torchvision's."""

import copy
import functools

import jax
import numpy as np
import pytest
from random_weights import random_faces, torchvision_input, torchvision_resnet

from ruda_jax.errors import UserError
from ruda_jax.models import Backend, Network, pretrained, state_dicts, trunks

pytestmark = pytest.mark.peers
torch = pytest.importorskip("torch")
torchvision_models = pytest.importorskip("torchvision.models")

FACES = random_faces(4, 64)


def to_flax(network, resnet):
    state = {name: tensor.numpy() for name, tensor in resnet.state_dict().items()}
    variables = trunks.with_trunk(network.shapes(), state)
    variables["params"]["head"] = {"kernel": state["fc.weight"].T, "bias": state["fc.bias"]}
    return variables


def run_torch(resnet):
    """Outputs and pooled features, in float64 so that the reference adds no error of its own."""
    pooled = []
    resnet.avgpool.register_forward_hook(lambda _, __, output: pooled.append(output))
    with torch.no_grad():
        outputs = resnet.double()(torchvision_input(FACES).double())
    return outputs.numpy(), pooled[0].flatten(1).numpy()


def run_flax(network, variables, backend, train=False):
    apply = functools.partial(network.apply, backend=backend, train=train)
    return jax.jit(apply)(variables, FACES)


@pytest.fixture(scope="module", params=["resnet18", "resnet50"])
def pair(request):
    network, resnet = Network(request.param), torchvision_resnet(request.param, outputs=2)
    return network, resnet


@pytest.mark.parametrize("train", [False, True], ids=["inference", "train"])
@pytest.mark.parametrize("platform", ["plain", "default"])
def test_equals_torchvision(pair, platform, train):
    network, original = pair
    backend = Backend() if platform == "plain" else Backend.default("float32")
    variables = to_flax(network, original)
    resnet = copy.deepcopy(original).train(train)

    gaze, features, statistics = run_flax(network, variables, backend, train)

    expected_gaze, expected_features = run_torch(resnet)
    assert expected_gaze.std(0).min() > 1e-3
    np.testing.assert_allclose(gaze, expected_gaze, atol=5e-5)
    np.testing.assert_allclose(features, expected_features, atol=5e-4)
    expected_statistics = to_flax(network, resnet)["batch_stats"]
    close = functools.partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-5)
    jax.tree.map(close, statistics, expected_statistics)
    moved = not np.allclose(statistics["stem"]["mean"], original.bn1.running_mean)
    assert moved == train


def test_imagenet_weights_from_the_hub_give_torchvisions_features():
    import safetensors.torch

    network = Network("resnet18")
    try:
        file = pretrained.imagenet_file(network)
    except UserError as error:
        pytest.skip(str(error))
    variables = trunks.with_trunk(network.shapes(), state_dicts.read(file).state)
    variables["params"]["head"] = {"kernel": np.zeros((512, 2)), "bias": np.zeros(2)}
    resnet = torchvision_models.resnet18().eval()
    resnet.load_state_dict(safetensors.torch.load_file(file))

    _, features, _ = run_flax(network, variables, Backend.default("float32"))

    np.testing.assert_allclose(features, run_torch(resnet)[1], atol=5e-4)
