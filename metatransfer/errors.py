"""These errors are the user's to mend, so a command shows them without a traceback."""


class InputError(ValueError):
    """A study file, option or results folder cannot be used. The message says why."""


class SettingError(InputError):
    """A setting, or a combination of settings, cannot be run."""


class CombinationError(InputError):
    """Some settings are each valid, but do not go together."""


class WriteError(InputError):
    """The disk is full, or the store or the workers are lost. What was written before is whole."""


class DamageError(InputError):
    """A stored file is damaged or missing. `fault` is the sentence's verb, as in `is missing`."""

    def __init__(self, message: str, fault: str = "is damaged") -> None:
        super().__init__(message)
        self.fault = fault


class InputWarning(UserWarning):
    """Some input can be used, but is probably not what was meant."""


class Stopped(SystemExit):
    """SIGTERM or SIGHUP has stopped a command, which has saved its finished work."""


class FallbackWarning(RuntimeWarning):
    """A fast path cannot be used here. But for rounding, the results are the same without it."""
