"""The errors that shiftrl raises on purpose. The CLI prints them without a traceback."""


class ShiftRLError(Exception):
    """Base of every error that names a cause the user can act on."""


class InputError(ShiftRLError, ValueError):
    """Data, an environment, a setting or a file cannot be used as given."""


class DivergedError(ShiftRLError, RuntimeError):
    """Training produced numbers that are not finite."""
