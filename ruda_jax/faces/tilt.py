"""How far a face is tilted, from its pixels: brows, eyes and mouth are parallel, level lines."""

import cv2
import numpy as np

_SIDE, _PADDED = 72, 128
_ANGLES = np.radians(np.arange(-44, 45))
_FREQUENCIES = np.arange(6, 32)  # In cycles over the padded side. Slower ones are shading.
_WINDOW = np.clip(4 - np.hypot(*np.indices((_SIDE, _SIDE)) - (_SIDE - 1) / 2) / 9, 0, 1)
_X = np.outer(-np.sin(_ANGLES), _FREQUENCIES).astype(np.float32)
_Y = np.outer(np.cos(_ANGLES), _FREQUENCIES).astype(np.float32)


def tilt(patch: np.ndarray) -> float:
    """Radians clockwise, below 45 degrees, of a face about 80 px wide amid a square RGB patch.

    Parallel lines put their power on one ray of the spectrum, at right angles to them.
    """
    margin = (len(patch) - _SIDE) // 2
    middle = patch[margin : margin + _SIDE, margin : margin + _SIDE]
    grey = np.log(cv2.cvtColor(middle, cv2.COLOR_RGB2GRAY) + np.float32(10))
    padded = np.zeros((_PADDED, _PADDED), np.float32)
    padded[:_SIDE, :_SIDE] = (grey - cv2.blur(grey, (13, 13))) * _WINDOW
    spectrum = cv2.dft(padded, flags=cv2.DFT_COMPLEX_OUTPUT)[: _FREQUENCIES[-1] + 2]
    power = spectrum[..., 0] ** 2 + spectrum[..., 1] ** 2
    rays = cv2.remap(power, _X, _Y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)
    # Neighbouring rays vote together, since one alone is noisy on a small face.
    return float(_ANGLES[np.argmax(np.convolve(rays @ _FREQUENCIES, np.hanning(11), "same"))])
