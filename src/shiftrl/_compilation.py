"""How JAX compiles shiftrl's programs."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar

import jax

from shiftrl._cache import cached_on_disk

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


def entry_point(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`single_precision` for a public call that may compile. JAX's settings are put back after."""

    @single_precision
    @wraps(function)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        # A GPU would multiply with ten bits, which the tests of change could take for a change.
        exact = jax.default_matmul_precision("highest")
        with cached_on_disk(), nullcontext() if jax.default_backend() == "cpu" else exact:
            return function(*arguments, **options)

    return wrapped
