"""Turns a shipment into the bytes of a record batch. Only those are kept, so a batch is in memory once."""

from klamm.client.producer.options import ProducerOptions
from klamm.client.producer.outbox import ANONYMOUS, Shipment
from klamm.records.build import build_batch
from klamm.records.compression import CODEC_NAMES, NONE, compress
from klamm.records.header import HEADER_BYTES, TRANSACTIONAL, BatchHeader, read_header, seal
from klamm.records.read import read_records


class Sealer:
    def __init__(self, options: ProducerOptions) -> None:
        name = options["compression_type"]
        self.codec = NONE if name == "none" else CODEC_NAMES.index(name)
        self._level = options["compression_level"]
        self._is_transactional = options["transactional_id"] is not None

    def seal(self, shipment: Shipment) -> None:
        """For the first attempt, or again under new numbers."""
        batch = shipment.batch
        if shipment.wire:
            header, records = read_header(shipment.wire), shipment.wire[HEADER_BYTES:]
        else:
            header, records = BatchHeader(), compress(self.codec, batch.records, self._level)
            header.attributes = self.codec | (TRANSACTIONAL if self._is_transactional else 0)
            header.record_count, header.last_offset_delta = batch.count, batch.count - 1
            header.base_timestamp, header.max_timestamp = batch.base_timestamp, batch.max_timestamp
            batch.records = b""
        header.producer_id, header.producer_epoch = shipment.identity or ANONYMOUS
        header.base_sequence = shipment.sequence
        shipment.wire = seal(header, records)

    def divide(self, whole: Shipment, halves: tuple[Shipment, Shipment]) -> None:
        records = read_records(whole.wire)
        for half in halves:
            part = records[half.first - whole.first : half.end - whole.first]
            half.wire = build_batch(part, codec=self.codec, transactional=self._is_transactional)
            self.seal(half)
