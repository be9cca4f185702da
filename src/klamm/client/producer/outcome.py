"""What became of records."""

from typing import NamedTuple

import msgspec

from klamm.errors import DeliveryFailed


class RecordMetadata(msgspec.Struct, frozen=True, gc=False):
    """Where a record was written. With `acks=0` the offset is unknown, and -1."""

    topic: str
    partition: int
    offset: int
    timestamp: int


class Outcome(NamedTuple):
    """The fate of a run of a batch's records: of all of them, unless the batch had to be split."""

    first: int
    end: int
    base_offset: int = -1
    # -1 unless the topic stamps records with the broker's time.
    append_time: int = -1
    error: DeliveryFailed | None = None
