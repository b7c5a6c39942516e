"""The one way that faces change size, so that training and prediction see the same pixels."""

import cv2
import numpy as np


def resize_face(image: np.ndarray, size: int) -> np.ndarray:
    """Resizes a square `[S, S, 3]` image; shrinking averages pixels, so that it does not alias."""
    if len(image) == size:
        return image
    interpolation = cv2.INTER_AREA if len(image) > size else cv2.INTER_LINEAR
    return cv2.resize(image, (size, size), interpolation=interpolation)


def letterbox(image: np.ndarray, size: int) -> np.ndarray:
    """Resizes to a square. It pads with black, since stretching would change directions."""
    if (scale := size / max(image.shape[:2])) < 1:  # First, or a long strip's square is huge.
        shape = [max(1, round(scale * length)) for length in image.shape[1::-1]]
        image = cv2.resize(image, shape, interpolation=cv2.INTER_AREA)
    height, width = image.shape[:2]
    side = max(height, width)
    if height != width:
        top, left = (side - height) // 2, (side - width) // 2
        margins = (top, side - height - top, left, side - width - left)
        image = cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT)
    return resize_face(image, size)
