"""RAT and CGDA in PyTorch, twice: as papers write them, and as fast as we can make them."""

import copy
import math
import os
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch
import torch._inductor.config
import torchvision
from torch import Tensor, nn

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EMA = 0.99


def to_vector(angles: Tensor) -> Tensor:
    yaw, pitch = angles.unbind(-1)
    return -torch.stack([pitch.cos() * yaw.sin(), pitch.sin(), pitch.cos() * yaw.cos()], -1)


def to_angles(vector: Tensor) -> Tensor:
    x, y, z = nn.functional.normalize(vector, dim=-1).unbind(-1)
    return torch.stack([torch.atan2(-x, -z), torch.asin(-y)], -1)


def upright_vectors(gaze: Tensor, thetas: Tensor) -> Tensor:
    x, y, z = to_vector(gaze).unbind(-1)
    cos, sin = thetas.cos(), thetas.sin()
    return torch.stack([cos * x + sin * y, cos * y - sin * x, z], -1)


def distribution_loss(gaze: Tensor, thetas: Tensor, labels: Tensor) -> Tensor:
    residuals = to_angles(upright_vectors(gaze, thetas)) - labels[:, None]
    return residuals.abs().mean() + residuals.std(dim=1, correction=0).mean()


def predict(network: nn.Module, views: Tensor, half: bool = False) -> Tensor:
    """`[B, K, 3, S, S]` in [0, 1] to `[B, K, 2]`."""
    with torch.autocast(DEVICE, torch.bfloat16, enabled=half):
        return network(views.flatten(0, 1)).float().unflatten(0, views.shape[:2])


def rat_loss(
    student: nn.Module, views: Tensor, thetas: Tensor, labels: Tensor, half: bool = False
) -> Tensor:
    """Each image's first view is upright."""
    gaze = predict(student, views, half)
    return (gaze[:, 0] - labels).abs().mean() + distribution_loss(
        gaze[:, 1:], thetas[:, 1:], labels
    )


def cgda_loss(
    student: nn.Module,
    teacher: nn.Module,
    views: tuple[Tensor, ...],
    thetas: tuple[Tensor, ...],
    half: bool = False,
) -> Tensor:
    """`views` and `thetas` are the student's, then the teacher's."""
    with torch.no_grad():
        labels = to_angles(upright_vectors(predict(teacher, views[1], half), thetas[1]).mean(1))
    return distribution_loss(predict(student, views[0], half), thetas[0], labels)


def rotate_on_host(image: np.ndarray, thetas: np.ndarray) -> Tensor:
    """uint8 `[S, S, 3]` to `[K, 3, S, S]`."""
    size = len(image)
    centre = ((size - 1) / 2,) * 2
    matrices = [cv2.getRotationMatrix2D(centre, -math.degrees(theta), 1) for theta in thetas]
    views = np.stack([cv2.warpAffine(image, matrix, (size, size)) for matrix in matrices])
    return torch.from_numpy(views).permute(0, 3, 1, 2)


def rotate_on_device(images: Tensor, thetas: Tensor) -> Tensor:
    """uint8 `[B, S, S, 3]` to channels-last `[B, K, 3, S, S]` in [0, 1]."""
    count, size = images.shape[:2]
    axis = torch.linspace(-1, 1, size, device=images.device)
    cos, sin = thetas.cos()[..., None, None], thetas.sin()[..., None, None]
    grid = torch.stack([cos * axis + sin * axis[:, None], cos * axis[:, None] - sin * axis], -1)
    pixels = images.permute(0, 3, 1, 2).float() / 255
    views = nn.functional.grid_sample(pixels, grid.flatten(1, 2), align_corners=True)
    views = views.permute(0, 2, 3, 1).reshape(count, -1, size, size, 3)
    return views.permute(0, 1, 4, 2, 3)


class RotatedFaces(torch.utils.data.IterableDataset):
    def __init__(self, images: np.ndarray, views: int, first_upright: bool):
        self.images, self.views, self.first_upright = images, views, first_upright

    def __iter__(self) -> Iterator[tuple[Tensor, np.ndarray]]:
        cv2.setNumThreads(0)
        rng = np.random.default_rng()
        while True:
            thetas = rng.uniform(-math.pi / 2, math.pi / 2, self.views).astype(np.float32)
            thetas[0] *= not self.first_upright
            yield rotate_on_host(self.images[rng.integers(len(self.images))], thetas), thetas


def make_step(
    task: str, architecture: str, images: np.ndarray, views: int, tuned: bool
) -> Callable[[], Tensor]:
    """One step of `rat`, `cgda` or `predict` on uint8 `[B, S, S, 3]` images held by the host."""
    torch.backends.cudnn.benchmark = True
    half = tuned and (DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported())
    layout = torch.channels_last if tuned else torch.contiguous_format
    student = torchvision.models.get_model(architecture, num_classes=2)
    student = student.to(DEVICE, memory_format=layout).train(task == "rat")
    teacher = copy.deepcopy(student)
    optimizer = torch.optim.Adam(student.parameters(), 1e-4, (0.5, 0.95), fused=tuned or None)
    originals = torch.from_numpy(images).to(DEVICE)
    labels = torch.zeros(len(images), 2, device=DEVICE)
    view_count = views + 1 if task == "rat" else 2 * views

    def loss_on_device() -> Tensor:
        thetas = (torch.rand(len(images), view_count, device=DEVICE) - 0.5) * math.pi
        if task == "rat":
            thetas[:, 0] = 0
            return rat_loss(student, rotate_on_device(originals, thetas), thetas, labels, half)
        halves = thetas.chunk(2, 1)
        both = tuple(rotate_on_device(originals, angles) for angles in halves)
        return cgda_loss(student, teacher, both, halves, half)

    def loss_from_loader() -> Tensor:
        pixels, thetas = (x.to(DEVICE, non_blocking=True) for x in next(batches))
        if task == "rat":
            return rat_loss(student, pixels / 255, thetas, labels)
        return cgda_loss(student, teacher, (pixels / 255).chunk(2, 1), thetas.chunk(2, 1))

    def inference() -> Tensor:
        pixels = (originals.permute(0, 3, 1, 2) / 255).contiguous(memory_format=layout)
        return predict(student, pixels[None], half)

    if task == "predict":
        torch._inductor.config.freezing = True  # Folds BatchNorm into the convolutions.
        run = torch.compile(inference, mode="reduce-overhead") if tuned else inference
        return torch.no_grad()(run)
    if tuned:
        loss_function = torch.compile(loss_on_device, mode="reduce-overhead")
    else:
        faces = RotatedFaces(images, view_count, first_upright=task == "rat")
        loader = torch.utils.data.DataLoader(
            faces, len(images), num_workers=os.cpu_count() or 1, pin_memory=DEVICE == "cuda"
        )
        batches, loss_function = iter(loader), loss_from_loader
    averages, weights = list(teacher.parameters()), list(student.parameters())

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = loss_function()
        loss.backward()
        optimizer.step()
        if task == "cgda":
            with torch.no_grad():
                torch._foreach_lerp_(averages, weights, 1 - EMA)
        return loss.detach()

    return step


def wait(_: Tensor) -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
