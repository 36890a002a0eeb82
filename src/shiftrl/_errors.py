"""The errors that shiftrl raises on purpose. The CLI prints them without a traceback."""


class ShiftRLError(Exception):
    """Base of every error that names a cause the user can act on."""


class InputError(ShiftRLError, ValueError):
    """Data, an environment, a setting or a file cannot be used as given."""


class SimulatorError(InputError):
    """An environment raised, or returned what its spaces do not allow.

    `step` counts within the episode, and 0 is its reset. `copy` tells parallel environments apart.
    """

    def __init__(self, problem: str, step: int = 0, copy: int = 0, domain: str = "") -> None:
        super().__init__(problem, step, copy, domain)
        self.problem, self.step, self.copy, self.domain = problem, step, copy, domain

    def __str__(self) -> str:
        where = f"domain {self.domain!r}: " if self.domain else ""
        when = f"step {self.step} of an episode" if self.step else "a reset (step 0)"
        return f"{where}at {when}, the environment {self.problem}"


class DivergedError(ShiftRLError, RuntimeError):
    """Training produced numbers that are not finite."""
