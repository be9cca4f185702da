"""What `for` and `async for` call for each record. Compiled, so that a buffered record costs no Python."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Final, final

from mypy_extensions import i64

from klamm.client.consumer.reader import Reader
from klamm.client.consumer.record import Record
from klamm.errors import CorruptMessage

# How long `async for` may keep the loop to itself, which heartbeats and fetches need too.
_TURN_SECONDS: Final = 0.002
_MAX_RECORDS_IN_A_TURN: Final = 512


def _at_hand(reader: Reader) -> Record | None:
    try:
        return reader.next()
    except CorruptMessage:
        # `wait` meets the same fault, and has the batch fetched again before it raises.
        return None


@final
class Records:
    """`wait` gives the next record however long it takes, or None at the end."""

    def __init__(self, reader: Reader, wait: Callable[[], Record | None]) -> None:
        self._reader = reader
        self._wait = wait

    def __iter__(self) -> "Records":
        return self

    def __next__(self) -> Record:
        record = _at_hand(self._reader)
        if record is None:
            record = self._wait()
            if record is None:
                raise StopIteration
        return record


@final
class AsyncRecords:
    def __init__(self, reader: Reader, wait: Callable[[], Awaitable[Record | None]]) -> None:
        self._reader = reader
        self._wait = wait
        self._turn: i64 = 1
        self._left: i64 = 0
        self._began = 0.0

    def __aiter__(self) -> "AsyncRecords":
        return self

    async def __anext__(self) -> Record:
        record = _at_hand(self._reader) if self._left else None
        if record is None:
            # Reading the clock for each record would cost as much as the record, so a turn is counted out.
            loop = asyncio.get_running_loop()
            was_quick = loop.time() - self._began < _TURN_SECONDS
            self._turn = min(self._turn * 2, _MAX_RECORDS_IN_A_TURN) if was_quick else 1
            record = await self._wait()
            if record is None:
                raise StopAsyncIteration
            self._left, self._began = self._turn, loop.time()
        self._left -= 1
        return record
