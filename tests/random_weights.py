"""Random networks that compile nothing, with BatchNorm statistics that matter."""

import jax
import numpy as np

from ruda_jax.models import Model


def random_model(network, seed=0, **fields):
    rng = np.random.default_rng(seed)

    def draw(path, leaf):
        if path[-1].key == "kernel":
            values = rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape)
        elif path[-1].key in ("scale", "var"):
            values = rng.uniform(0.5, 1.5, leaf.shape)
        else:
            values = rng.normal(0, 0.2, leaf.shape)
        return values.astype(np.float32)

    return Model(network, jax.tree.map_with_path(draw, network.shapes()), **fields)


def random_faces(count, size, seed=0):
    """Noise over a different colour in each image, so that pooled features differ."""
    rng = np.random.default_rng(seed)
    colours = rng.integers(0, 128, (count, 1, 1, 3), np.uint8)
    return colours + rng.integers(0, 128, (count, size, size, 3), np.uint8)


def torchvision_resnet(architecture, outputs, seed=0):
    """In eval mode. A fifth of the BatchNorm scales are negative."""
    import torch
    import torchvision

    torch.manual_seed(seed)
    resnet = getattr(torchvision.models, architecture)(num_classes=outputs)
    for name, layer in resnet.named_modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.weight.data.uniform_(0.5, 1.5)
            layer.weight.data *= torch.where(torch.rand(layer.num_features) < 0.2, -1, 1)
            if name.endswith("bn3" if architecture == "resnet50" else "bn2"):
                layer.weight.data *= 0.3  # As after training; otherwise activations explode.
            layer.bias.data.normal_(0, 0.2)
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 1.5)
    return resnet.eval()


def torchvision_input(faces):
    """What `ToTensor` and ImageNet's `Normalize` make of uint8 RGB faces."""
    import torch
    from torchvision import transforms

    normalise = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    return torch.stack([normalise(transforms.ToTensor()(face)) for face in faces])
