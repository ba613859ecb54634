"""Which device JAX computes on, and where it keeps compiled programs."""

import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import jax
from platformdirs import user_cache_path

from coldaisle.traces import InputError

MOST_CPU_DEVICES = 16  # a batch is spread over the cores as if each were a device
EXTRAS = {"gpu": "cuda", "tpu": "tpu"}
UNREADABLE = re.compile(r"Error reading persistent compilation cache entry for '([\w.-]+)'")


def configure(device: str = "auto", cache: bool = True) -> str:
    """Choose `cpu`, `gpu`, `tpu` or `auto`, and cache compiled programs on disk. Returns the device's name.

    Call it before anything else uses JAX; the settings that make single steps fast cannot be changed later.
    JAX's own `JAX_COMPILATION_CACHE_DIR` moves the cache, and `JAX_ENABLE_COMPILATION_CACHE=false` turns it off.
    """
    if not cache:
        jax.config.update("jax_enable_compilation_cache", False)
    elif not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("coldaisle")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    if getattr(warnings.showwarning, "func", None) is not _drop_unreadable:
        warnings.showwarning = partial(_drop_unreadable, warnings.showwarning)
    if device == "cpu":  # or JAX starts every backend that it has, and takes most of a GPU's memory
        jax.config.update("jax_platforms", "cpu")
    # Handing a short computation to another thread takes longer than the computation.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        with suppress(RuntimeError):  # too late once JAX has computed something
            jax.config.update("jax_num_cpu_devices", min(os.cpu_count() or 1, MOST_CPU_DEVICES))
    try:
        chosen = jax.devices(None if device == "auto" else device)[0]
    except (RuntimeError, AssertionError) as error:  # JAX asserts when JAX_PLATFORMS names only absent hardware
        raise InputError(f"--device {device}: {_why_not(device, error)}") from None
    if device != "auto":
        jax.config.update("jax_default_device", chosen)
    return str(chosen.device_kind)


def _why_not(device: str, error: Exception) -> str:
    if device in EXTRAS:
        return f"JAX finds none; in the checkout, run `pip install '.[{EXTRAS[device]}]'`, or use cpu"
    cause = str(error).partition("\n")[0][:200] or "it finds no device"
    remedy = "reinstall jax and jaxlib" if device == "cpu" else "check JAX_PLATFORMS and the driver, or use cpu"
    return f"JAX cannot start ({cause}); {remedy}"


def _drop_unreadable(show: Callable[..., None], message: Warning | str, *place: Any, **keys: Any) -> None:
    """JAX warns of a damaged cache entry, but never writes over it. Once it is deleted, JAX stores a new one.

    The warning names only the program, so that program's other entries go too.
    """
    if found := UNREADABLE.match(str(message)):
        with suppress(OSError):
            folder = Path(jax.config.jax_compilation_cache_dir)  # type: ignore[attr-defined]
            if entries := list(folder.glob(f"{found[1]}-*-cache")):
                for entry in entries:
                    entry.unlink(missing_ok=True)
                return
    show(message, *place, **keys)
