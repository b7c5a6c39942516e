"""Whole RAT and CGDA updates against the PyTorch code that the benchmark times."""

import copy
import dataclasses

import jax
import numpy as np
import pytest

from ruda_jax import configs
from ruda_jax.models import Backend, Network
from ruda_jax.models.trunks import with_trunk
from ruda_jax.runtime import sharding
from ruda_jax.training import methods
from ruda_jax.training.compiled import initial_state, make_step
from ruda_jax.training.step import Estimator

pytestmark = pytest.mark.peers

NETWORK = Network("resnet18", image_size=48, mean=(0, 0, 0), std=(1, 1, 1))
STEPS = 3


def from_torch(module):
    state = {name: tensor.numpy().copy() for name, tensor in module.state_dict().items()}
    variables = with_trunk(NETWORK.shapes(), state)
    variables["params"]["head"] = {"kernel": state["fc.weight"].T, "bias": state["fc.bias"]}
    return variables


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(tree)])


def assert_moved_alike(ours, theirs, start):
    ours, theirs, start = flat(ours), flat(theirs), flat(start)
    # Adam turns a gradient of pure rounding into a whole step, so a few entries differ.
    assert np.linalg.norm(ours - theirs) <= 0.1 * np.linalg.norm(theirs - start)


@pytest.mark.parametrize("name", ["rat", "cgda"])
def test_updates_match(name, monkeypatch):
    torch = pytest.importorskip("torch")
    torchvision = pytest.importorskip("torchvision")
    import torch_peers as peers

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    student = torchvision.models.resnet18(num_classes=2).train(name == "rat")
    student.fc.weight.data *= 0.2  # Keeps the first guesses far from where yaw wraps.
    teacher, start = copy.deepcopy(student), from_torch(student)
    optimizer = torch.optim.Adam(student.parameters(), 1e-4, (0.5, 0.95))

    settings = configs.load("paper")["train" if name == "rat" else "adapt"]
    settings.update(batch_size=4, views=3)
    method, mesh = (
        reporting_angles(getattr(methods, name)(settings, STEPS), monkeypatch),
        sharding.all_devices(),
    )
    state = sharding.replicate(initial_state(method, NETWORK, start, 0), mesh)
    step = make_step(method, NETWORK, Backend.default("float32"), mesh)

    for _ in range(STEPS):
        images = rng.integers(256, size=(4, 48, 48, 3), dtype=np.uint8)
        labels = rng.uniform(-0.5, 0.5, (4, 2)).astype(np.float32)
        batches = {role: {"image": images, "gaze": labels} for role in method.batch_sizes}
        state, metrics = step(state, batches)

        thetas = tuple(torch.tensor(np.array(angles)) for angles in metrics["thetas"][::-1])
        views = tuple(
            torch.stack(list(map(peers.rotate_on_host, np.float32(images), angles.numpy()))) / 255
            for angles in thetas
        )
        if name == "rat":
            loss = peers.rat_loss(student, views[0], thetas[0], torch.tensor(labels))
        else:
            assert not torch.equal(*thetas)
            loss = peers.cgda_loss(student, teacher, views, thetas)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        for average, weight in zip(teacher.parameters(), student.parameters(), strict=True):
            average.data = 0.99 * average.data + 0.01 * weight.data
        assert float(metrics["loss"]) == pytest.approx(loss.item(), rel=5e-3)

    theirs = from_torch(student)
    assert_moved_alike(state.params, theirs["params"], start["params"])
    np.testing.assert_allclose(flat(state.batch_stats), flat(theirs["batch_stats"]), atol=5e-3)
    if name == "cgda":
        assert_moved_alike(state.teacher, from_torch(teacher)["params"], start["params"])


def reporting_angles(method, monkeypatch):
    """Adds the angles that the step draws to its metrics, so that PyTorch can use the same."""
    drawn, predict = [], Estimator.__call__

    def spy(self, images, thetas, **options):
        drawn.append(thetas)
        return predict(self, images, thetas, **options)

    monkeypatch.setattr(Estimator, "__call__", spy)

    def loss(context, batches):
        return method.loss(context, batches)._replace(metrics={"thetas": drawn})

    return dataclasses.replace(method, loss=loss)
