"""Errors that the commands print as one message, without a traceback."""

from collections.abc import Sequence


class UnetError(Exception):
    """A failure with a message for the user and an exit status."""

    exit_status = 1


class InputError(UnetError):
    """Bad input or settings. The message names the file or setting, and the cure."""

    exit_status = 2


class RunError(UnetError):
    """A run that started well and cannot go on."""


class StoppedError(UnetError):
    """A run that saved and stopped on a signal."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def brief_reason(error: Exception) -> str:
    """A library's error in one line, for a message of ours."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith(("x", "s")) else "s")


def some(items: Sequence[object], limit: int = 5) -> str:
    return ", ".join(map(str, items[:limit])) + (f" and {len(items) - limit} more" if len(items) > limit else "")
