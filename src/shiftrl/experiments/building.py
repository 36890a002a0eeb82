"""From a spec's names and tables to environments and other objects."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from shiftrl._errors import InputError
from shiftrl.envs import FAMILIES
from shiftrl.experiments.imports import module_of, resolve
from shiftrl.experiments.jobs import cause_of
from shiftrl.experiments.loading import describe
from shiftrl.experiments.spec import Arguments, Experiment
from shiftrl.experiments.text import suggestion

COMPONENTS = {
    "dqn": "shiftrl.control.dqn:DQN",
    "miss-vae": "shiftrl.perception.miss_vae:MiSSVAE",
    "pqn": "shiftrl.control.pqn:PQN",
    "sac": "shiftrl.control.sac:SAC",
}
"""What a table with a `name` may stand for in a method's settings, besides `module:Class`."""

Make = Callable[[], gymnasium.Env]


@contextmanager
def blaming(key: str) -> Iterator[None]:
    """Turn any error in the enclosed code, which may be the user's, into one that names `key`."""
    try:
        yield
    except Exception as error:
        raise InputError(f"{key}: {cause_of(error)}") from error


def environments(spec: Any, role: str) -> dict[str, Make]:
    """For each domain, a function that makes its environment in this process or another."""
    with blaming("environment"):
        _creator(spec, spec.environment)
    makers: dict[str, Make] = {}
    for name, own in getattr(spec, role).items():
        arguments = spec.arguments | own
        with blaming(f"{role}.{name}"):
            if any(key.isdigit() for key in own):  # TOML reads the name 0.5 as the key 5 in 0.
                raise InputError('put a name that holds a dot in quotes, as in "0.5" = { ... }')
            makers[name] = maker(spec, arguments.pop("environment", spec.environment), arguments)
    return makers


def maker(spec: Experiment, environment: str, arguments: Arguments) -> Make:
    """A function that makes `environment` with these arguments."""
    creator = _creator(spec, environment)
    if callable(creator):
        _check_keys(creator, arguments, "argument")
        return partial(creator, **arguments)
    entry = creator.entry_point
    entry = load_env_creator(entry) if isinstance(entry, str) else entry
    _check_keys(entry, arguments, "argument", "max_episode_steps")
    return partial(gymnasium.make, creator, **arguments)


def domains(spec: Experiment, *roles: str) -> dict[str, Any]:
    """Make every environment once and compare their spaces, so that a slip costs no run."""
    from shiftrl.data.domain import SimulatedDomain, simulated  # Tabular runs need no JAX.

    made = {}
    for role in roles:
        for name, make in environments(spec, role).items():
            with blaming(f"{role}.{name}"):
                made[f"{role}.{name}"] = SimulatedDomain(make)
    return simulated(made)


def _creator(spec: Experiment, name: str) -> Any:
    """A function that makes environments, or Gymnasium's record of a registered one."""
    if ":" in name:
        module, attribute = module_of(name, spec.module_folders), name.partition(":")[2]
        if attribute.isidentifier() and (
            hasattr(module, attribute) or attribute not in gymnasium.registry
        ):
            return resolve(name, spec.module_folders)
        name = attribute  # Gymnasium's own form: importing the module registers the id.
    if FAMILIES.get(name, name) not in gymnasium.registry:
        near = suggestion(name, [*FAMILIES, *gymnasium.registry])
        hint = near if near.endswith("?") else f"the built-in families are {', '.join(FAMILIES)}"
        raise InputError(f"{name!r} is no built-in family, Gymnasium id or module:function; {hint}")
    return gymnasium.spec(FAMILIES.get(name, name))


def method_of(spec: Any, label: str, known: Collection[str]) -> tuple[str, Arguments]:
    """The method behind an entry of `methods`, which must be `known`, and its own settings."""
    own = dict(spec.settings.get(label, {}))
    name = str(own.pop("method", label))
    if name not in known:
        choices = dict.fromkeys([*known, *spec.settings.keys() - {label}])
        raise InputError(f"unknown method {name!r}; {suggestion(name, choices)}")
    return name, own


def construct(spec: Experiment, cls: Any, settings: Arguments) -> Any:
    _check_keys(cls, settings, "setting")
    parameters = inspect.signature(cls).parameters
    values = {}
    for key, value in settings.items():
        with blaming(key):
            if key in ("learner", "perception") or (isinstance(value, dict) and "name" in value):
                values[key] = _component(spec, value)
            else:
                values[key] = _typed(value, parameters.get(key))
    return cls(**values)


def _component(spec: Experiment, value: Any) -> Any:
    settings = dict(value) if isinstance(value, dict) else {"name": value}
    name = str(settings.pop("name", ""))
    if name not in COMPONENTS and ":" not in name:
        problem = f"unknown name {name!r}" if name else "the table needs a `name`"
        raise InputError(f"{problem}; {suggestion(name, COMPONENTS)}")
    folders = [] if name in COMPONENTS else spec.module_folders
    return construct(spec, resolve(COMPONENTS.get(name, name), folders), settings)


def _typed(value: Any, parameter: inspect.Parameter | None) -> Any:
    """`value` checked against the annotation, with arrays as tuples where it asks for them."""
    if parameter is None or parameter.annotation is parameter.empty:
        return value
    try:
        adapter = TypeAdapter(parameter.annotation, config=ConfigDict(arbitrary_types_allowed=True))
        return adapter.validate_json(json.dumps(value), strict=True)
    except ValidationError as error:
        raise InputError(describe(error)) from error
    except PydanticUserError:
        return value  # The annotation is not one that pydantic can check.


def _check_keys(function: Any, given: Mapping[str, Any], noun: str, *extra: str) -> None:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    known = [*parameters, *extra]
    for key in given:
        if key not in known:
            raise InputError(f"unknown {noun} {key!r}; {suggestion(key, known)}")
