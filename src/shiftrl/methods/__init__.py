"""Transfer methods, all behind one `fit` / `adapt` protocol."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from shiftrl import _storage
from shiftrl._errors import InputError

if TYPE_CHECKING:
    from shiftrl.methods.method import Method

METHODS: dict[str, tuple[str, dict[str, Any]]] = {
    "adarl": ("adarl:AdaRL", {}),
    "adarl-no-masks": ("adarl:AdaRL", {"masks": False}),
    "oracle": ("oracle:Oracle", {}),
    "pooled": ("pooled:Pooled", {}),
    "cavia": ("cavia:CAVIA", {}),
    "pearl": ("pearl:PEARL", {}),
    "mql": ("mql:MQL", {}),
    "pnn": ("pnn:PNN", {}),
    "psm": ("psm:PSM", {}),
    "history": ("history:History", {}),
}
"""Each built-in method's class, and the settings that its name stands for."""


def make_method(name: str, **settings: Any) -> "Method":
    """The built-in method `name`, not yet fitted."""
    if name not in METHODS:
        raise InputError(f"unknown method {name!r}; the built-in ones are {', '.join(METHODS)}")
    return _method_class(name)(**METHODS[name][1], **settings)


def load(path: str | os.PathLike[str]) -> Any:
    """Open an agent or a policy that `save` wrote. No code from the folder is run."""
    for name in METHODS:
        _method_class(name)  # Importing a method makes its stored classes known.
    for module in ("lifelong", "methods.continual", "methods.retraining"):
        import_module(f"shiftrl.{module}")
    return _storage.load(path)


def _method_class(name: str) -> type["Method"]:
    module, _, attribute = METHODS[name][0].partition(":")
    return getattr(import_module(f"{__name__}.{module}"), attribute)
