"""Random histories of a log that is cleaned meanwhile, with a crash or a power cut at any call to the disk.

The model is every batch that was written. The log must always tell a consumer the same about each key.
"""

import asyncio
from collections import Counter
from contextlib import suppress
from random import Random
from typing import NamedTuple

import pytest

from klamm.broker.config.broker import BrokerConfig
from klamm.broker.log.cleaner.cleaner import Candidate, Cleaner
from klamm.records.header import read_header
from klamm.records.read import Record, read_records
from tests.broker.log.compacting import CompactedRig, committed_records, table_of
from tests.broker.log.rig import batches_of, scenario
from tests.support.memory_disk import Crashed, MemoryDisk


class Written(NamedTuple):
    end: int
    leader_epoch: int
    producer: int
    records: list
    # Only for a marker.
    commit: bool | None = None


class History:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.rig = CompactedRig(
            MemoryDisk(seed, max_open_files=random.choice([4, 64])),
            cleanup_policy=("compact", "delete"),
            segment_bytes=random.choice([500, 1500]),
            index_interval_bytes=random.choice([0, 300]),
            delete_retention_ms=random.choice([0, 50]),
            retention_ms=-1,
            retention_bytes=random.choice([-1, -1, 2500]),
        )
        self.rig.directory.acknowledge_loss()
        self.settings = BrokerConfig(log_cleaner_dedupe_buffer_size=random.choice([500, 10**6]))
        self.written = []
        # Before each truncation, which a crash can undo.
        self.earlier = []
        self.epoch = self.high_watermark = self.acknowledged = 0
        self.cleaning = None
        self.counts = Counter()

    @property
    def log(self):
        return self.rig.log

    async def append(self):
        random, rig, offset = self.random, self.rig, self.log.end_offset
        producer = random.choice([-1, -1, 1, 2, 3])
        records = [
            Record(
                b"%d" % random.randrange(12),
                random.choice([None, b"%d" % random.getrandbits(60)]),
                rig.now - random.randrange(99),
                offset=offset + number,
            )
            for number in range(random.randint(1, 4))
        ]
        known = self.log.contents.producers.by_id.get(producer)
        self.written.append(Written(offset + len(records), self.epoch, producer, records))
        rig.put(
            *[f"{record.key.decode()}={(record.value or b'').decode()}" for record in records],
            timestamps=[record.timestamp for record in records],
            producer=producer,
            sequence=known.next_sequence if known else 0,
            transactional=producer >= 2,
            codec=random.choice([0, 0, 2]),
            leader_epoch=self.epoch,
        )
        self.acknowledged = self.log.end_offset

    async def end_transaction(self):
        producer, commit = self.random.choice([2, 3]), self.random.random() < 0.5
        self.written.append(Written(self.log.end_offset + 1, self.epoch, producer, [], commit))
        self.rig.end(producer, commit=commit, leader_epoch=self.epoch)
        self.acknowledged = self.log.end_offset

    async def commit(self):
        ends = [batch.end for batch in self.written[-4:] if batch.end > self.high_watermark]
        self.high_watermark = self.random.choice(ends or [self.high_watermark])

    async def clean(self):
        if self.cleaning is None or self.cleaning.done():
            if self.cleaning is not None:
                self.cleaning.result()
            self.rig.now += 40
            self.log.cleaning_retry = None
            candidate = Candidate(self.log, lambda: self.high_watermark, lambda: self.high_watermark)
            self.cleaning = asyncio.create_task(Cleaner(self.settings, self.rig).clean([candidate]))

    async def pause(self):
        for _ in range(self.random.randint(1, 60)):
            await asyncio.sleep(0)

    async def fill_disk(self):
        self.rig.disk.capacity = self.rig.disk.used() + self.random.randint(0, 300)
        await self.pause()
        self.rig.disk.capacity = None

    async def truncate(self):
        offset = self.random.randint(self.high_watermark, self.log.end_offset)
        self.earlier.append(self.written)
        self.written = [batch for batch in self.written if batch.end <= offset]
        self.epoch += 1
        self.acknowledged = min(self.acknowledged, self.high_watermark)
        self.log.truncate_to(offset)
        assert self.log.end_offset == max([0, *(batch.end for batch in self.written)])

    async def retain(self):
        self.log.apply_retention(self.rig.now, self.high_watermark)

    async def live(self):
        weights = {
            self.append: 20,
            self.end_transaction: 8,
            self.commit: 8,
            self.clean: 8,
            self.pause: 12,
            self.fill_disk: 0.5,
            self.truncate: 0.5,
            self.retain: 1,
            self.compare: 1,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=100):
            await step()
            if not self.rig.disk.is_alive:
                return
        if self.random.random() < 0.3 and self.cleaning is not None:
            self.cleaning.cancel()
            await asyncio.wait([self.cleaning])
            await self.rig.stop()

    async def start_again(self):
        rig, lost_power = self.rig, False
        assert self.log.failure is None or "closed" in str(self.log.failure)
        self.counts["purges"] += self.log.contents.purges
        self.counts["deaths within a swap"] += self.log.contents.swap is not None
        rig.disk.capacity = None
        while True:
            how = self.random.choice(["crash", "power cut"])
            lost_power |= how == "power cut"
            await rig.stop(how)
            if self.random.random() < 0.3:
                rig.disk.crash_after(self.random.randint(0, 12))
            with suppress(Crashed):
                rig.start()
                rig.disk.crash_after(None)
                break
        if self.cleaning is not None:
            self.cleaning.cancel()
            with suppress(asyncio.CancelledError):
                await self.cleaning
            self.cleaning = None

        log = self.log
        assert lost_power or log.end_offset >= self.acknowledged
        assert not rig.names(".cleaned")
        last = (log.end_offset, log.epoch_at(log.end_offset - 1))
        candidates = [
            [batch for batch in written if batch.end <= log.end_offset]
            for written in [self.written, *self.earlier]
        ]
        self.written = next(
            written
            for written in candidates
            if not written
            or written[-1][:2] == last
            or (log.start_offset == log.end_offset == written[-1].end)
        )
        assert max([0, *(batch.end for batch in self.written)]) == log.end_offset
        self.acknowledged = log.end_offset
        self.high_watermark = max(min(self.high_watermark, log.end_offset), log.start_offset)
        rig.directory.acknowledge_loss()
        self.epoch += 1
        await self.compare()
        await log.sync()
        self.earlier = []

    async def compare(self):
        log, undecided, committed = self.log, {}, []
        for batch in self.written:
            if batch.commit is not None:
                ended = undecided.pop(batch.producer, [])
                committed += ended if batch.commit else []
            elif batch.producer >= 2:
                undecided.setdefault(batch.producer, []).extend(batch.records)
            else:
                committed += batch.records
        oldest = min([log.end_offset, *(records[0].offset for records in undecided.values())])
        stable = log.stable_offset(log.end_offset)
        # An open transaction may have begun in records that are gone.
        assert stable == oldest or oldest < log.start_offset <= stable
        committed = sorted(
            (r for r in committed if log.start_offset <= r.offset < stable), key=lambda r: r.offset
        )

        found = committed_records(log)
        assert table_of(found) == table_of(committed)
        assert set(map(plain, found)) <= set(map(plain, committed))
        clean = [record.key for record in found if record.offset < log.contents.compaction.clean_offset]
        assert len(clean) == len(set(clean))
        left = [
            record
            for data in batches_of(log)
            if not read_header(data).is_control
            for record in read_records(data)
        ]
        clean_range = range(log.start_offset, log.contents.compaction.clean_offset)
        assert clean == [record.key for record in left if record.offset in clean_range]
        for batch in self.written:
            assert batch.end <= log.start_offset or log.epoch_at(batch.end - 1) == batch.leader_epoch

        replica = CompactedRig(segment_bytes=1000)
        replica.log.restart_at(log.start_offset)
        replica.replicate(b"".join(batches_of(log)), max_epoch=self.epoch)
        assert replica.log.end_offset == log.end_offset
        if oldest >= log.start_offset:
            assert list(map(plain, committed_records(replica.log))) == list(map(plain, found))
            assert replica.log.stable_offset(log.end_offset) == stable


def plain(record):
    return record.offset, record.key, record.value, record.timestamp


@scenario
async def run_history(seed, counts):
    history = History(seed)
    for _ in range(6):
        history.rig.disk.crash_after(history.random.randint(0, 300))
        with suppress(asyncio.CancelledError):
            await history.live()
        await history.start_again()
    counts.update(history.counts)


@pytest.mark.parametrize("first_seed", range(0, 50, 25))
def test_no_crash_during_a_cleaning_changes_what_the_log_says_about_a_key(first_seed, caplog):
    counts = Counter()
    for seed in range(first_seed, first_seed + 25):
        print("seed", seed)
        run_history(seed, counts)
    assert all("space" in record.message for record in caplog.records if record.levelname == "ERROR")
    assert counts["purges"] > 25
    assert counts["deaths within a swap"] > 5
