"""Keeps what users stored from acting on a terminal."""


def printable(text: str) -> str:
    """Control and formatting characters, line breaks included, become Python's escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
