"""Which device JAX computes on, and where it keeps compiled programs."""

import os
from contextlib import suppress

import jax
from platformdirs import user_cache_path

from coldaisle.traces import InputError

MOST_CPU_DEVICES = 16  # a batch is spread over the cores as if each were a device
EXTRAS = {"gpu": "cuda", "tpu": "tpu"}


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
    # Handing a short computation to another thread takes longer than the computation.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        with suppress(RuntimeError):  # too late once JAX has computed something
            jax.config.update("jax_num_cpu_devices", min(os.cpu_count() or 1, MOST_CPU_DEVICES))
    try:
        chosen = jax.devices(None if device == "auto" else device)[0]
    except RuntimeError:
        raise InputError(
            f"--device {device}: JAX finds none; in the checkout, run `pip install '.[{EXTRAS[device]}]'`, or use cpu"
        ) from None
    if device != "auto":
        jax.config.update("jax_default_device", chosen)
    return str(chosen.device_kind)
