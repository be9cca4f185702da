"""A compacted log for tests, and what its consumers make of it."""

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.log.cleaner.cleaner import Candidate, Cleaner
from klamm.records.build import build_batch
from klamm.records.header import read_header
from klamm.records.read import Record, read_records
from klamm.records.validate import BatchRules, validate_batch
from tests.broker.log.rig import Rig, batches_of


class CompactedRig(Rig):
    def __init__(self, disk=None, **config):
        super().__init__(disk, **{"cleanup_policy": ("compact",), "min_cleanable_dirty_ratio": 0} | config)

    def put(
        self, *pairs, producer=-1, sequence=0, codec=0, transactional=False, leader_epoch=0, timestamps=None
    ):
        """Append one batch. A pair is "key=value", or a key alone for a tombstone."""
        records = [
            Record(key.encode(), value.encode() if value else None, timestamp)
            for (key, _, value), timestamp in zip(
                (pair.partition("=") for pair in pairs), timestamps or [self.now] * len(pairs), strict=True
            )
        ]
        epoch, sequence = (0, sequence) if producer >= 0 else (-1, -1)
        data = build_batch(
            records,
            codec=codec,
            producer_id=producer,
            producer_epoch=epoch,
            base_sequence=sequence,
            transactional=transactional,
        )
        batch = validate_batch(read_header(data), data, 0, BatchRules(), self.now)
        return self.log.append(batch, leader_epoch, self.now)

    def candidate(self, high_watermark=None, purge_limit=2**62):
        log = self.log
        return Candidate(
            log, lambda: log.end_offset if high_watermark is None else high_watermark, lambda: purge_limit
        )

    async def clean(self, *, roll=True, high_watermark=None, purge_limit=2**62, **settings):
        """One pass, if one is due. True if the map was too small."""
        if roll and self.log.contents.segments[-1].size:
            self.log.roll()
        cleaner = Cleaner(BrokerConfig(**settings), self)
        has_more = await cleaner.clean([self.candidate(high_watermark, purge_limit)])
        await self.manager.idle()
        return has_more

    def pairs(self):
        """Every record that is left, aborted or not."""
        return [
            _pair(record)
            for data in batches_of(self.log)
            if not read_header(data).is_control
            for record in read_records(data)
        ]

    def headers(self):
        return [read_header(data) for data in batches_of(self.log)]

    def markers(self):
        return [header.base_offset for header in self.headers() if header.is_control]


def _pair(record):
    return record.key.decode() + ("" if record.value is None else f"={record.value.decode()}")


def committed_records(log):
    """What a read_committed consumer gets, going by the list of aborts as clients do."""
    end = log.stable_offset(log.end_offset)
    waiting = sorted(
        log.aborted_between(log.start_offset, end, wait=True), key=lambda found: found.first_offset
    )
    aborting, records = set(), []
    for data in batches_of(log):
        header = read_header(data)
        if header.last_offset >= end:
            break
        while waiting and waiting[0].first_offset <= header.last_offset:
            aborting.add(waiting.pop(0).producer_id)
        if header.is_control:
            aborting.discard(header.producer_id)
        elif header.producer_id not in aborting:
            records += [record for record in read_records(data) if record.offset >= log.start_offset]
    return records


def table_of(records):
    latest = {record.key: record.value for record in records}
    return {key: value for key, value in latest.items() if value is not None}
