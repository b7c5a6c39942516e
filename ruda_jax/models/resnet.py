"""torchvision's ResNet (He et al., 2016) in Flax, without its head."""

import functools
from collections.abc import Callable

from flax import linen as nn
from jaxtyping import Array, Bool, Float

from ruda_jax.models.fast import Backend, relu
from ruda_jax.models.layers import ConvNorm


class BasicBlock(nn.Module):
    features: int
    stride: int
    conv: Callable[..., ConvNorm]

    @nn.compact
    def __call__(self, x: Array, mask: Array | None) -> Array:
        y = self.conv(self.features, 3, self.stride, relu=True, name="conv1")(x, mask)
        y = self.conv(self.features, 3, name="conv2")(y, mask)
        if self.stride > 1:
            x = self.conv(self.features, 1, self.stride, name="shortcut")(x, mask)
        return relu(x + y)


class Bottleneck(nn.Module):
    features: int
    stride: int
    conv: Callable[..., ConvNorm]

    @nn.compact
    def __call__(self, x: Array, mask: Array | None) -> Array:
        y = self.conv(self.features, 1, relu=True, name="conv1")(x, mask)
        y = self.conv(self.features, 3, self.stride, relu=True, name="conv2")(y, mask)
        y = self.conv(4 * self.features, 1, name="conv3")(y, mask)
        if x.shape != y.shape:
            x = self.conv(4 * self.features, 1, self.stride, name="shortcut")(x, mask)
        return relu(x + y)


# Name: (block, blocks in each stage).
RESNETS: dict[str, tuple[Callable[..., nn.Module], tuple[int, ...]]] = {
    "resnet8": (BasicBlock, (1, 1, 1)),
    "resnet10": (BasicBlock, (1, 1, 1, 1)),
    "resnet14": (BasicBlock, (2, 2, 2)),
    "resnet18": (BasicBlock, (2, 2, 2, 2)),
    "resnet34": (BasicBlock, (3, 4, 6, 3)),
    "resnet50": (Bottleneck, (3, 4, 6, 3)),
    "resnet101": (Bottleneck, (3, 4, 23, 3)),
}


class ResNet(nn.Module):
    """Gives the last stage's map; see `ConvNorm` for `train` and `mask`.

    Attributes:
      architecture: a key of `RESNETS`.
      width: channels of the first stage.
    """

    architecture: str = "resnet18"
    width: int = 64
    backend: Backend = Backend()

    @nn.compact
    def __call__(
        self,
        images: Float[Array, "N H W 3"],
        *,
        train: bool = False,
        mask: Bool[Array, " N"] | None = None,
    ) -> Float[Array, "N h w features"]:
        block, depths = RESNETS[self.architecture]
        conv = functools.partial(ConvNorm, train=train, backend=self.backend)
        x = conv(self.width, 7, 2, pool=True, relu=True, name="stem")(images, mask)
        for stage, depth in enumerate(depths):
            for index in range(depth):
                stride = 2 if stage > 0 and index == 0 else 1
                name = f"layer{stage + 1}_{index}"
                x = block(self.width * 2**stage, stride, conv, name=name)(x, mask)
        return x
