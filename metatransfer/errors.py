"""The one error that is the user's to mend."""


class InputError(ValueError):
    """A study file, option or results folder that cannot be used. The message says why."""


class SettingError(InputError):
    """A setting, or a combination of settings, that cannot be run."""


class CombinationError(InputError):
    """Settings that are each valid, and that do not go together."""


class WriteError(InputError):
    """The disk is full, or the store or the workers are lost. What was written before is whole."""


class DamageError(InputError):
    """A stored file is damaged or missing. `fault` is the sentence's verb, as in `is missing`."""

    def __init__(self, message: str, fault: str = "is damaged") -> None:
        super().__init__(message)
        self.fault = fault


class InputWarning(UserWarning):
    """Input that can be used, but is probably not what was meant."""


class Stopped(SystemExit):
    """SIGTERM or SIGHUP has stopped a command, which has saved its finished work."""
