"""How JAX compiles shiftrl's programs."""

import os
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


_QUICK: dict[str, int] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # Later compilers have only the new emitters.
    _QUICK["xla_cpu_use_fusion_emitters"] = False

quick_jit: Any = partial(jax.jit, compiler_options=_QUICK)
"""`jax.jit` in half the time, for programs that run for less long than they compile.

It cannot be called from within another compiled function.
"""


def single_precision(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run `function` with 32-bit JAX arrays, whatever the caller's own program uses."""

    @wraps(function)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        with jax.enable_x64(False):
            return function(*arguments, **options)

    return wrapped


def keep_on_disk() -> None:
    """Cache programs in the user's cache folder, unless JAX has been given a folder already.

    Compiling takes longer than most of shiftrl's training.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(root / "shiftrl" / "jax"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)
