"""The one download: a file from the Hugging Face hub, kept in the hub's own cache."""

import hashlib
import pathlib
from typing import NamedTuple

from ruda_jax.errors import UserError


class File(NamedTuple):
    """With a `revision`, a cached copy is used without asking the hub."""

    repository: str
    name: str = "model.safetensors"
    revision: str | None = None
    sha256: str | None = None

    def __str__(self) -> str:
        return f"hf://{self.repository}/{self.name}"


def download(file: File, fix: str) -> pathlib.Path:
    """The local copy of `file`. `fix` tells the user how to pass one of their own."""
    import huggingface_hub

    try:
        path = huggingface_hub.hf_hub_download(file.repository, file.name, revision=file.revision)
    except Exception as error:  # The hub, its HTTP client and its storage share no error type.
        raise UserError(
            f"could not download {file.name} from huggingface.co/{file.repository} "
            f"({type(error).__name__}). Check the name and the connection, or {fix}."
        ) from None
    if file.sha256:
        with open(path, "rb") as stream:
            if hashlib.file_digest(stream, "sha256").hexdigest() != file.sha256:
                raise UserError(
                    f"{file.name} from huggingface.co/{file.repository} has the wrong checksum. "
                    f"Delete {pathlib.Path(path).resolve()} to download it again, or {fix}."
                )
    return pathlib.Path(path)
