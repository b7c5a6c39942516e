"""Process-wide settings for speed. The command line applies them; importing does not."""

import contextlib
import ctypes
import importlib.util
import os
import platform

import jax
import platformdirs

_CACHE_BYTES = 4 * 2**30
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8  # From glibc's malloc.h.


def set_up() -> None:
    """Call this before anything touches a device."""
    with contextlib.suppress(OSError):  # A read-only home only costs time.
        _cache_compilations()
    if not any(map(importlib.util.find_spec, ("jax_plugins", "libtpu"))):  # No GPU or TPU build.
        _keep_freed_memory()


def _cache_compilations() -> None:
    if os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        return
    folder = platformdirs.user_cache_path("ruda_jax") / "compiled"
    # Private, because whoever can write here can run code as this user.
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_compilation_cache_max_size", _CACHE_BYTES)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def _keep_freed_memory() -> None:
    """XLA on CPU frees its buffers after every step, and faulting them in again is slow."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_ARENA_MAX, 1)  # Other arenas map each large block afresh.
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
