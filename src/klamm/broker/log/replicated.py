"""Checks the batches that a follower fetched. `sendfile` sends pages that a truncation can still change."""

from klamm.broker.log.scan import is_plausible
from klamm.errors import CorruptMessage
from klamm.records.control import is_malformed
from klamm.records.header import HEADER_BYTES, BatchHeader, checksum_matches, read_header


def read_replicated(data: bytes, start: int, end: int, max_epoch: int) -> list[BatchHeader]:
    """The headers of the whole batches in `data[start:end]`, up to the first with a later epoch."""
    headers: list[BatchHeader] = []
    next_offset = 0
    while start + HEADER_BYTES <= end:
        header = read_header(data, start)
        if not is_plausible(header, next_offset):
            raise CorruptMessage(f"What the leader sent after {len(headers)} batches is not the next batch.")
        if start + header.size > end or header.leader_epoch > max_epoch:
            break
        if not checksum_matches(data, start, header.size):
            raise CorruptMessage(
                f"The leader's batch at offset {header.base_offset} does not match its checksum."
            )
        if header.is_control and is_malformed(data, start):
            raise CorruptMessage(f"The leader's marker at offset {header.base_offset} cannot be read.")
        headers.append(header)
        next_offset = header.base_offset + header.last_offset_delta + 1
        start += header.size
    return headers
