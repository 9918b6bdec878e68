"""Errors that a user can act on. They are shown as one message, without a traceback."""


class PlayfleetError(Exception):
    """An error for the user. Its message names the thing, what was found, and the fix."""

    exit_code = 1


class UsageError(PlayfleetError):
    """A bad command line or config, found before anything was started or changed."""

    exit_code = 2
