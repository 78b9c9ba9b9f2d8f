"""The error that goldref raises when it cannot run, as opposed to a kernel failing."""

import difflib
from collections.abc import Collection


class UsageError(ValueError):
    """goldref was asked for something that it cannot do. The message names the cause and the fix."""


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        close = difflib.get_close_matches(str(value), list(choices), n=1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise UsageError(f"unknown {what} {value!r}; choose from {', '.join(choices) or 'none'}.{hint}")
