"""The errors that reach users."""

from collections.abc import Iterable
from difflib import get_close_matches


class WasnError(Exception):
    """The run failed; the message says why."""

    exit_status = 1


class BadInput(WasnError, ValueError):
    """A file, setting or name cannot be used."""

    exit_status = 2


def unknown(what: str, name: str, known: Iterable[str]) -> BadInput:
    known = list(known)
    if close := get_close_matches(name.lower(), known, n=1):
        return BadInput(f"unknown {what} {name!r}; did you mean {close[0]!r}?")
    return BadInput(f"unknown {what} {name!r}; " + (f"choose from {', '.join(known)}" if known else "there are none"))
