"""How far each face's gaze moves between frames, before and after smoothing, and its blinks.

python benchmarks/jitter.py VIDEOS [DETECTOR]
"""

import collections
import sys

import numpy as np

from ruda_jax import angular_error, models
from ruda_jax.prediction import Predictor


def main(media, detector=None):
    faces = collections.defaultdict(list)
    for prediction in Predictor(models.load(), detector).media(media):
        for gaze in prediction.gazes:
            faces[prediction.frame.source, gaze.face.id].append(gaze)
    for (source, face), gazes in faces.items():
        angles = np.array([(gaze.angles, gaze.smooth_angles) for gaze in gazes if gaze.valid])
        raw, smooth = np.percentile(angular_error(angles[1:], angles[:-1]), [50, 90], axis=0).T
        blinks = np.flatnonzero([gaze.blink for gaze in gazes]).tolist()
        print(
            f"{source}, face {face}: median step {raw[0]:.2f} to {smooth[0]:.2f} degrees, 90th "
            f"percentile {raw[1]:.2f} to {smooth[1]:.2f}; blinks at {blinks}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
