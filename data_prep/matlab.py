"""MATLAB files from before v7.3."""

import pathlib
from collections.abc import Sequence

import numpy as np

from ruda_jax.data import Unreadable


def load(path: pathlib.Path, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The named variables. Raises `Unreadable` unless the file has them all."""
    import scipy.io  # Workers import the converters, and need not wait for SciPy.

    if not path.is_file():
        raise Unreadable(f"{path} is missing")
    try:
        variables = scipy.io.loadmat(path, variable_names=names)
    except Exception as error:  # SciPy raises half a dozen kinds for a damaged file.
        raise Unreadable(f"{path} is cut short or is not a MATLAB file ({error})") from None
    if missing := [name for name in names if name not in variables]:
        raise Unreadable(f"{path} lacks {', '.join(missing)}")
    return variables
