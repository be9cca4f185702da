"""Bounds what all the batches of one request may expand to, and so how long it holds the broker's loop.

A few kilobytes of zstd can stand for a hundred megabytes, and one request can carry any number of batches.
Compiled, since every Produce request makes one.
"""

from typing import final

from klamm.errors import MessageTooLarge, NotEnoughReplicas
from klamm.records.header import BatchHeader
from klamm.records.read import Cursor, open_records


@final
class Allowance:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._left = max_bytes

    def expand(self, header: BatchHeader, data: bytes, at: int, max_batch_bytes: int) -> Cursor:
        """Open a compressed batch, and count its records' bytes.

        A batch that lacks only the room that earlier ones took gets a retriable error. The first of a request
        never does, so a producer that repeats what was refused always makes progress.
        """
        room = self._left
        if not room:
            raise self._spent()
        # A codec that fails does not tell how far it came.
        self._left = 0
        try:
            cursor = open_records(header, data, at, min(room, max_batch_bytes))
        except MessageTooLarge:
            if max_batch_bytes < room:
                raise
            if room < self._max_bytes:
                raise self._spent() from None
            raise MessageTooLarge(
                f"The batch expands to over {room:,} bytes. Send smaller batches, or raise the broker's "
                "produce.max.decompressed.bytes."
            ) from None
        self._left = room - int(cursor.end)
        return cursor

    def _spent(self) -> NotEnoughReplicas:
        # Producers take this code as "not written, try again". THROTTLING_QUOTA_EXCEEDED would be more apt,
        # but librdkafka and aiokafka give the records up.
        return NotEnoughReplicas(
            f"The batches before this one used up the {self._max_bytes:,} bytes that a request may expand to "
            "(produce.max.decompressed.bytes). Send it again."
        )
