"""Refusals that name the records to blame, so that a producer can tell their senders (KIP-467)."""

from klamm.errors import InvalidRecord, InvalidTimestamp, KafkaError


class RecordsRefused(KafkaError):
    def __init__(self, message: str, indexes: list[int]) -> None:
        super().__init__(message)
        self.indexes = indexes


class KeylessRecords(RecordsRefused, InvalidRecord):
    pass


class UntimelyRecords(RecordsRefused, InvalidTimestamp):
    pass
