"""The adaptation methods that Table 2 sets beside RUDA, and those in a user's own file.

Each is a module with `method(settings, steps) -> Method`. docs/reproducing.md lists where ours
depart from their papers.
"""

import dataclasses
import hashlib
import pathlib
import runpy

from ml_collections import ConfigDict

from ruda_jax.errors import UserError
from ruda_jax.experiments.comparisons import adda, dagen, gaze360, gazeadv, rsd
from ruda_jax.training import methods
from ruda_jax.training.step import Method

METHODS: dict[str, methods.MethodFactory] = {
    **methods.ADAPTATION,
    "adda": adda.method,
    "dagen": dagen.method,
    "gazeadv": gazeadv.method,
    "gaze360": gaze360.method,
    "rsd": rsd.method,
}


def find(name: str) -> methods.MethodFactory:
    """The adaptation method with this name, or the one in this Python file, which is run."""
    if name in METHODS:
        return METHODS[name]
    if not (name.endswith(".py") and pathlib.Path(name).is_file()):
        raise UserError(
            f"the method {name!r} is neither a Python file nor one of {', '.join(METHODS)}."
        )
    code = hashlib.sha256(pathlib.Path(name).read_bytes()).hexdigest()[:8]
    try:
        factory = runpy.run_path(name).get("method")
    except Exception as error:  # The user's own code may raise anything.
        raise UserError(f"{name} could not be run: {type(error).__name__}: {error}") from error
    if not callable(factory):
        raise UserError(f"{name} must define `method(settings, steps)`. See docs/new-method.md.")

    def method(settings: ConfigDict, steps: int) -> Method:
        return dataclasses.replace(factory(settings, steps), code=code)

    return method
