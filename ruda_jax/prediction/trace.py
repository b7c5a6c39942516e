"""A noisy signal of one face, and its mean within each fixation but never across a saccade."""

import collections

import numpy as np

REACH_S = 0.4  # Samples further away in time have no weight in the mean.
_REMEMBERED, _FEWEST = 120, 5  # Samples. Fewer tell neither the noise nor a glide.
_JUMP = 5.0  # In standard errors. Neighbours share some noise, so fewer would split fixations.
_GLIDE_VARIANCE = 1.5  # Round its line, over the noise's. A run of saccades leaves more.
_MEDIAN_STEP = 0.954  # Between two samples of Gaussian noise, in deviations.


class Trace:
    """The recent samples of a vector in any unit. They are added in the order of time."""

    def __init__(self) -> None:
        self._samples: collections.deque[np.ndarray] = collections.deque(maxlen=_REMEMBERED)

    def add(self, time: float, value: np.ndarray) -> None:
        self._samples.append(np.append(time, value))

    def near(self, time: float, seconds: float) -> tuple[np.ndarray, np.ndarray]:
        """The `[N]` times and `[N, D]` values of the samples less than `seconds` away."""
        samples = np.array(self._samples)
        samples = samples[np.abs(samples[:, 0] - time) < seconds]
        return samples[:, 0], samples[:, 1:]

    def noise(self) -> np.ndarray:
        """`[D]` deviations. The median step ignores saccades and blinks."""
        steps = np.abs(np.diff(np.array(self._samples)[:, 1:], axis=0))
        return np.median(steps, axis=0) / _MEDIAN_STEP + 1e-9

    def smoothed(self, time: float) -> np.ndarray:
        """For a sample's time: the mean of those before and after it, as far as the next jumps.

        Where a steady glide explains the samples better than a jump, it is the point on that line.
        """
        times, values = self.near(time, REACH_S)
        if len(self._samples) < _FEWEST:
            return values[np.abs(times - time).argmin()]
        noise = self.noise()
        times, values = times - time, values / noise
        while np.ptp(times):
            jump, sureness = _surest_jump(values)
            if sureness < _JUMP:
                break
            offsets, spread = times - times.mean(), values - values.mean(0)
            speed = offsets @ spread / (offsets @ offsets)
            left = np.sum((spread - np.outer(offsets, speed)) ** 2)
            beaten = min(np.sum(spread**2) - sureness**2, _GLIDE_VARIANCE * values.size)
            if len(times) >= _FEWEST and left < beaten:
                return noise * (values.mean(0) - speed * times.mean())
            side = slice(jump) if times[jump] > 0 else slice(jump, None)
            times, values = times[side], values[side]
        return noise * np.average(values, axis=0, weights=REACH_S - np.abs(times))


def _surest_jump(values: np.ndarray) -> tuple[int, float]:
    """For `[N, D]` values of unit noise: the first after it, and its size in standard errors."""
    count, before = len(values), np.arange(1, len(values))
    excess = np.linalg.norm(np.cumsum(values - values.mean(0), axis=0)[:-1], axis=1)
    sureness = excess * np.sqrt(count / (before * (count - before)))
    return int(sureness.argmax()) + 1, float(sureness.max())
