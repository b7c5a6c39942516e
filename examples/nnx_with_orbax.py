"""Trains an NNX model on rendered faces, adapts it to another camera, and resumes by Orbax."""

import tempfile

import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import nnx

import ruda_jax
from ruda_jax.data_prep import synthetic


def render(domain, count):
    faces = [synthetic.sample(domain, index, 24) for index in range(count)]
    return np.stack([face.image for face in faces]), np.float32([face.gaze for face in faces])


class GazeNet(nnx.Module):
    def __init__(self, rngs):
        self.conv = nnx.Conv(3, 16, (5, 5), strides=2, rngs=rngs)
        self.hidden = nnx.Linear(12 * 12 * 16, 64, rngs=rngs)
        self.head = nnx.Linear(64, 2, kernel_init=nnx.initializers.zeros, rngs=rngs)

    def __call__(self, images):  # float32 RGB from 0 to 255, to [yaw, pitch] in radians.
        maps = nnx.relu(self.conv(images / 128 - 1))
        return self.head(nnx.relu(self.hidden(maps.reshape(len(maps), -1))))


graph, params = nnx.split(GazeNet(nnx.Rngs(0)))


def apply(params, images):
    return nnx.merge(graph, params)(images)


# Rotation-augmented training, on labelled faces.
source, labels = render(synthetic.SOURCE, 200)
init, step = ruda_jax.rat(apply, optax.adam(1e-3), views=2, max_angle_deg=45, mirror=True)
state, rng = init(params, seed=0), np.random.default_rng(0)
for _ in range(200):
    batch = rng.choice(len(source), 16)
    state, metrics = step(state, source[batch], labels[batch])
trained = state.params
print(f"trained to an error of {metrics['error_deg']:.1f} degrees")

# Adaptation, without labels, to another camera. Called again on one folder, it resumes.
target, _ = render(synthetic.TARGET, 100)
init, step = ruda_jax.cgda(apply, optax.adam(1e-4), views=4, max_angle_deg=45, mirror=True)


def adapt(folder, steps):
    state = init(trained, seed=0)
    with ocp.CheckpointManager(folder) as manager:
        if manager.latest_step() is not None:
            state = manager.restore(manager.latest_step(), args=ocp.args.StandardRestore(state))
        for index in range(int(state.step), steps):
            batch = np.random.default_rng(index).choice(len(target), 10)
            state, metrics = step(state, target[batch])
            if index % 10 == 0:
                print(f"step {index}: a face's views differ by {metrics['spread_deg']:.1f} degrees")
        manager.save(steps, args=ocp.args.StandardSave(state))
    return state


with tempfile.TemporaryDirectory() as folder:
    adapt(folder, 20)
    model = nnx.merge(graph, adapt(folder, 40).params)
