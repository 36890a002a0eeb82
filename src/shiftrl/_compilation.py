"""JAX's cache of compiled programs. Compiling takes longer than most of shiftrl's training."""

import os
from pathlib import Path

import jax


def keep_on_disk() -> None:
    """Cache programs in the user's cache folder, unless JAX has been given a folder already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(root / "shiftrl" / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
