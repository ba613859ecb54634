"""Which device JAX computes on, and where it keeps compiled programs."""

import jax
from platformdirs import user_cache_path

from coldaisle.traces import InputError

EXTRAS = {"gpu": "cuda", "tpu": "tpu"}


def configure(device: str = "auto", cache: bool = True) -> str:
    """Choose `cpu`, `gpu`, `tpu` or `auto`, and cache compiled programs on disk. Returns the device's name.

    JAX's own `JAX_COMPILATION_CACHE_DIR` moves the cache, and `JAX_ENABLE_COMPILATION_CACHE=false` turns it off.
    """
    if not cache:
        jax.config.update("jax_enable_compilation_cache", False)
    elif not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(user_cache_path("coldaisle")))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    try:
        chosen = jax.devices(None if device == "auto" else device)[0]
    except RuntimeError:
        raise InputError(
            f"--device {device}: JAX finds none; in the checkout, run `pip install '.[{EXTRAS[device]}]'`, or use cpu"
        ) from None
    if device != "auto":
        jax.config.update("jax_default_device", chosen)
    return str(chosen.device_kind)
