"""Cuts a stream of bytes into records, a chunk at a time, as the bytes arrive."""

from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from typing import Final

# Input without a delimiter must not fill the memory. This is above what a broker takes by default.
MAX_LINE_BYTES: Final = 128 * 1024 * 1024


class BadLine(Exception):
    """A line cannot become a record. Whoever counts the lines says which."""


def split_exactly(
    chunks: Iterable[bytes], delimiter: bytes | None, max_bytes: int = MAX_LINE_BYTES
) -> Iterator[list[bytes]]:
    """What each delimiter ends, and whatever follows the last. With None, all the input is one piece."""
    rest = bytearray()
    for chunk in chunks:
        if delimiter is None or delimiter not in _seam(rest, delimiter) + chunk:
            rest += chunk
        else:
            pieces = b"".join((rest, chunk)).split(delimiter)
            rest = bytearray(pieces.pop())
            yield pieces
        if len(rest) > max_bytes:
            raise BadLine(f"It has over {max_bytes:,} bytes, which is too many for one record.")
    if rest or delimiter is None:
        yield [bytes(rest)]


def _seam(rest: bytearray, delimiter: bytes) -> bytes:
    """The end of `rest`, where a delimiter may have begun."""
    return bytes(rest[max(len(rest) - len(delimiter) + 1, 0) :])


def split_text(chunks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Lines without their LF or CRLF, or a byte-order mark. Empty ones stay, so that they can be counted."""
    is_first = True
    for lines in split_exactly(_without_returns(chunks), b"\n"):
        if is_first:
            lines[0], is_first = lines[0].removeprefix(BOM_UTF8), False
        yield lines


def _without_returns(chunks: Iterable[bytes]) -> Iterator[bytes]:
    held = b""
    for chunk in chunks:
        if held or b"\r" in chunk:
            # Only the next chunk shows whether a last CR ends a line.
            whole = (held + chunk).replace(b"\r\n", b"\n")
            chunk = whole.removesuffix(b"\r")
            held = whole[len(chunk) :]
        yield chunk
