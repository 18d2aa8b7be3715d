"""The errors that users are meant to see."""


class InputError(ValueError):
    """A user's mistake. The message names the cause; the command line prints it and no more."""


class UnavailableError(InputError):
    """The library that is loaded does not have an instance's kernel."""
