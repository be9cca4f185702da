"""Keeps what users stored from acting on a terminal, or on a shell."""

import os
import shlex
from collections.abc import Iterable


def printable(text: str) -> str:
    """Control and formatting characters, line breaks included, become Python's escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def shell_line(words: Iterable[str]) -> str:
    """A command to paste. A control character is spelt out, in the form that bash and zsh read."""
    return " ".join(
        shlex.quote(word) if word.isprintable() else "$'" + "".join(map(_escape, os.fsencode(word))) + "'"
        for word in words
    )


def _escape(byte: int) -> str:
    return chr(byte) if 32 <= byte < 127 and chr(byte) not in "'\\" else f"\\x{byte:02x}"
