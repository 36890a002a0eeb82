"""Users' names in places where text could be taken for something else."""

import difflib
import hashlib
import re
from collections.abc import Iterable


def folder_name(name: str) -> str:
    """A file name that is safe everywhere, and differs for names that differ only in case."""
    readable = re.sub(r"[^a-z0-9.-]+", "_", name.lower())[:40].strip("._-")
    if readable == name:
        return name
    return f"{readable}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of an error about `word`: the nearest spelling, or else all the choices."""
    choices = list(known)
    by_spelling = {choice.casefold(): choice for choice in choices}
    if near := difflib.get_close_matches(word.casefold(), by_spelling, n=1):
        return f"did you mean {by_spelling[near[0]]!r}?"
    return f"the choices are {', '.join(choices)}" if choices else "there are none to choose from"


def listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} and {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
