"""A reward as arithmetic over a log's columns. It is parsed and walked, never run."""

import ast
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from shiftrl._errors import InputError
from shiftrl.data.logs.columns import key, quoted
from shiftrl.data.trajectories import Trajectories

LONGEST = 1000

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "abs": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "min": np.minimum,
    "max": np.maximum,
}


def with_reward(log: Trajectories, formula: str, place: str) -> Trajectories:
    """`log` with the rewards that `formula` gives each row. `place` is where it is from."""
    columns = dict(zip(log.names, log.observations.T, strict=True))
    columns |= zip(log.action_labels, log.flat_actions.T, strict=True)
    known = {key(name): values for name, values in columns.items()}
    if log.rewards is not None:
        known.setdefault("reward", log.rewards)
    named = []

    def refusal(problem: str) -> InputError:
        return InputError(
            f"{place}: there is no column {formula[:80]!r} for the reward, and as a formula it "
            f"{problem}. A formula has numbers, + - * / ** < >, "
            f"the functions {', '.join(_FUNCTIONS)}, "
            f"and the columns {quoted(list(columns))}; put a name with spaces in quotes"
        )

    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(name) | ast.Constant(str(name)):
                if key(name) not in known:
                    raise refusal(f"names {name!r}, which is no state, input or action")
                named.append(name)
                return known[key(name)].astype(float)
            case ast.Constant(int(number) | float(number)):
                return float(number)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if (
                type(op) in _OPERATORS
            ):
                return 1.0 * _OPERATORS[type(op)](value(left), value(right))
            case ast.Call(ast.Name(name), arguments, []) if name.lower() in _FUNCTIONS:
                function = _FUNCTIONS[name.lower()]
                if len(arguments) == function.nin:
                    return function(*map(value, arguments))
        raise refusal(f"cannot hold {ast.unparse(node)!r}")

    if len(formula) > LONGEST:
        raise refusal(f"is over {LONGEST:,} characters long")
    # Spreadsheets begin with = and write ^ for a power; documents have their own − and ×.
    text = (
        formula.strip().removeprefix("=").translate(str.maketrans({"−": "-", "×": "*", "`": '"'}))
    )
    text = re.sub(r"""("[^"]*"|'[^']*')|\^""", lambda found: found[1] or "**", text)
    try:
        with np.errstate(all="ignore"):
            rewards = value(ast.parse(text.strip(), mode="eval").body)
    except InputError:
        raise
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
        raise refusal("cannot be read") from error
    if not named:
        raise refusal("names no column")
    if not np.isfinite(rewards).all():
        row = np.isfinite(rewards).argmin()
        where = ", ".join(f"{name} is {known[key(name)][row]:g}" for name in dict.fromkeys(named))
        raise refusal(f"has no finite value where {where}")
    return replace(log, rewards=rewards)
