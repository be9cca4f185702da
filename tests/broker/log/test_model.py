"""Random histories, with the process killed or the power cut at any call to the disk.

The model is a list of batches. Whatever the log derives is compared with what that list gives.
"""

import asyncio
from contextlib import suppress
from random import Random

import pytest

from klamm.errors import KafkaStorageError, OutOfOrderSequenceNumber
from klamm.records.control import build_marker
from klamm.records.header import MAGIC_AT, read_header, stamp
from klamm.records.read import read_records
from tests.broker.log.rig import NOW, Rig, as_bytes, batch, batches_of, read, scenario, split
from tests.support.batches import is_commit
from tests.support.memory_disk import Crashed, MemoryDisk


def end_of(data):
    return read_header(data).last_offset + 1


class History:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.rig = Rig(
            MemoryDisk(seed, max_open_files=random.choice([4, 64])),
            fsync=random.random() < 0.3,
            segment_bytes=random.choice([1500, 4000, 50_000]),
            index_interval_bytes=random.choice([0, 300, 4096]),
            retention_ms=-1,
            retention_bytes=random.choice([-1, 5000]),
        )
        self.rig.directory.acknowledge_loss()
        # Every batch since the log last restarted, also those that retention has removed.
        self.batches = []
        self.epoch = 0
        self.gaps = random.choice([[0], [0], [0, 0, 0, 3]])
        # Offsets below these must survive a crash, and a power cut.
        self.acknowledged = self.synced = 0
        # The start may be found anywhere between these.
        self.min_start = self.max_start = 0
        # What a truncation removed, which can come back until the next sync.
        self.earlier = []

    @property
    def log(self):
        return self.rig.log

    def last_of(self, producer):
        return [
            header
            for header in map(read_header, self.batches)
            if header.producer_id == producer and not header.is_control
        ][-5:]

    def new_batch(self):
        random = self.random
        count = random.randint(1, 4)
        producer = random.choice([-1, 1, 2, 3, 4])
        last = self.last_of(producer)
        return batch(
            *[random.randbytes(random.choice([5, 50, 300])) for _ in range(count)],
            timestamps=[NOW + self.log.end_offset + random.randint(-40, 40) for _ in range(count)],
            producer=producer,
            transactional=producer >= 3,
            sequence=last[-1].base_sequence + last[-1].record_count if last else 0,
        )

    async def append(self):
        new, offset = self.new_batch(), self.log.end_offset
        self.batches.append(b"".join(new.buffers(offset, self.epoch)))
        assert self.log.append(new, self.epoch, NOW) == offset
        self.acknowledged = self.log.end_offset

    async def end_transaction(self):
        producer, commit = self.random.choice([3, 4]), self.random.random() < 0.5
        data = build_marker(producer, 0, 0, commit=commit, timestamp=NOW)
        self.batches.append(stamp(self.log.end_offset, len(data), self.epoch) + data[MAGIC_AT:])
        self.rig.end(producer, commit=commit, leader_epoch=self.epoch)
        self.acknowledged = self.log.end_offset

    async def replicate(self):
        first, offset = len(self.batches), self.log.end_offset
        for _ in range(self.random.randint(1, 4)):
            offset += self.random.choice(self.gaps)
            self.batches.append(b"".join(self.new_batch().buffers(offset, self.epoch)))
            offset = end_of(self.batches[-1])
        self.rig.replicate(b"".join(self.batches[first:]), max_epoch=self.epoch)
        self.acknowledged = self.log.end_offset

    async def append_to_full_disk(self):
        self.rig.disk.capacity = self.rig.disk.used() + self.random.randint(0, 200)
        try:
            await self.append()
        except KafkaStorageError:
            self.batches.pop()
        await self.pause()
        self.rig.disk.capacity = None
        self.log.request_recovery_point()

    async def sync(self):
        await self.log.sync()
        assert self.log.synced_offset == self.log.end_offset
        self.earlier = []

    async def start_sync(self):
        self.log.sync()

    async def pause(self):
        for _ in range(self.random.randint(1, 12)):
            await asyncio.sleep(0)

    async def elect(self):
        self.epoch += 1

    async def truncate(self):
        # A gap is compaction's work, so what lies before it is committed.
        committed = self.log.contents.compaction.purged_offset
        offset = self.random.randint(
            max(self.log.start_offset, committed, self.log.end_offset - 30), self.log.end_offset
        )
        self.epoch += 1
        self.earlier.append(self.batches)
        self.batches = [data for data in self.batches if end_of(data) <= offset]
        self.lower_promises(max(map(end_of, self.batches), default=0))
        self.log.truncate_to(offset)
        assert self.log.end_offset <= offset
        self.acknowledged = self.log.end_offset

    async def restart_at(self):
        offset = max(self.log.end_offset + self.random.randint(-50, 50), 0)
        self.epoch += 1
        self.earlier.append(self.batches)
        self.batches = []
        self.lower_promises(0)
        self.max_start = max(self.max_start, offset)
        self.log.restart_at(offset)
        await self.sync()

    def lower_promises(self, offset):
        self.acknowledged, self.synced = min(self.acknowledged, offset), min(self.synced, offset)
        self.min_start = min(self.min_start, offset)

    async def retain(self):
        self.log.apply_retention(NOW, self.log.end_offset)

    async def delete_records(self):
        offset = self.random.randint(
            self.log.start_offset, (self.log.start_offset + self.log.end_offset) // 2
        )
        self.max_start = max(self.max_start, offset)
        self.log.advance_start_offset(offset)
        await self.rig.manager.persist_start_offsets()
        self.min_start = offset

    async def checkpoint(self):
        self.log.request_recovery_point()
        await self.rig.manager.checkpoint({("t", 0): self.log.end_offset})

    async def live(self):
        """Take steps until the process dies, or stops by itself."""
        weights = {
            self.append: 30,
            self.end_transaction: 6,
            self.replicate: 6,
            self.append_to_full_disk: 1,
            self.sync: 3,
            self.start_sync: 3,
            self.pause: 8,
            self.elect: 2,
            self.truncate: 2,
            self.restart_at: 0.2,
            self.retain: 2,
            self.delete_records: 1,
            self.checkpoint: 1,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=40):
            await step()
            self.max_start = max(self.max_start, self.log.start_offset)
            self.synced = self.log.synced_offset
            if not self.rig.disk.is_alive:
                return
        await self.compare()
        if self.random.random() < 0.5:
            await self.rig.stop()
            self.synced = self.acknowledged

    async def start_again(self):
        rig, lost_power = self.rig, False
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

        log, found = self.log, batches_of(self.log)
        assert self.min_start <= log.start_offset <= max(self.max_start, log.end_offset * (not found))
        assert log.end_offset >= (self.synced if lost_power else self.acknowledged)
        if log.end_offset < self.acknowledged:
            assert rig.directory.may_have_lost_data
        candidates = [
            [data for data in batches if end_of(data) <= log.end_offset]
            for batches in [self.batches, *self.earlier]
        ]
        matching = [batches for batches in candidates if self.visible(batches) == found]
        assert matching, "the log is not a prefix of anything that was written"
        self.batches = matching[0]
        self.acknowledged, self.synced = log.end_offset, log.synced_offset
        self.min_start = min(self.min_start, log.start_offset)
        self.max_start = max(self.max_start, log.start_offset)
        if not found:
            # It may have restarted at its start offset, which forgets the producers.
            log.restart_at(log.end_offset)
            self.batches = []
        rig.directory.acknowledge_loss()
        self.epoch += 1
        await self.compare()
        await self.sync()

    def visible(self, batches):
        return [data for data in batches if end_of(data) > self.log.start_offset]

    async def compare(self):
        log, random = self.log, self.random
        batches = self.visible(self.batches)
        assert batches_of(log) == batches
        records = [
            (record.timestamp, record.offset, read_header(data).leader_epoch)
            for data in batches
            for record in read_records(data)
            if record.offset >= log.start_offset
        ]
        ends = [end_of(data) for data in batches]
        for _, offset, epoch in records:
            assert log.epoch_at(offset) == epoch
        for _ in range(4):
            offset, until = sorted(random.randint(log.start_offset, log.end_offset) for _ in range(2))
            expected = [data for data, end in zip(batches, ends, strict=True) if offset < end <= until]
            found = list(split(as_bytes(read(log, offset, until=until))))
            assert found == expected[: len(found)]
            assert bool(found) == bool(expected)

            whole = max((end for end in ends if end <= until), default=0)
            below = [record for record in records if record[1] < whole]
            timestamp = NOW + offset + random.randint(-50, 50)
            assert self.plain(await log.offset_for_timestamp(timestamp, until=until)) == next(
                (record for record in below if record[0] >= timestamp), None
            )
            assert self.plain(await log.offset_of_max_timestamp(until=until)) == max(
                below, key=lambda record: record[0], default=None
            )
        self.compare_producers()
        self.compare_transactions(batches)

    def compare_transactions(self, batches):
        """A consumer that goes by the list of aborts drops the right batches, and no others."""
        log, undecided, aborted = self.log, {}, []
        for data in batches:
            header = read_header(data)
            if header.is_control:
                ended = undecided.pop(header.producer_id, [])
                aborted += [] if is_commit(data, 0) else ended
            elif header.is_transactional:
                undecided.setdefault(header.producer_id, []).append(header.base_offset)
        listed = log.aborted_between(log.start_offset, log.end_offset, wait=True)
        assert sorted(aborted) == [
            header.base_offset
            for header in map(read_header, batches)
            for found in listed
            if found.producer_id == header.producer_id
            and found.first_offset <= header.base_offset < found.marker_offset
            and not header.is_control
        ]
        oldest = min([log.end_offset, *(offsets[0] for offsets in undecided.values())])
        # An open transaction may have begun in records that are gone.
        assert log.stable_offset(log.end_offset) in (
            max(oldest, log.start_offset),
            log.start_offset or oldest,
        )

    def compare_producers(self):
        for producer in (1, 2):
            last = [header for header in self.last_of(producer) if header.base_offset >= self.max_start]
            for header in last:
                retry = batch(*[b""] * header.record_count, producer=producer, sequence=header.base_sequence)
                assert self.log.append(retry, self.epoch, NOW) == header.base_offset
            if last:
                gap = batch(
                    b"", producer=producer, sequence=last[-1].base_sequence + last[-1].record_count + 1
                )
                with pytest.raises(OutOfOrderSequenceNumber):
                    self.log.append(gap, self.epoch, NOW)

    @staticmethod
    def plain(found):
        return found and (found.timestamp, found.offset, found.leader_epoch)


@pytest.mark.parametrize("seed", range(100))
@scenario
async def test_no_crash_loses_what_was_promised_and_derived_state_matches_the_records(seed):
    history = History(seed)
    for _ in range(8):
        history.rig.disk.crash_after(history.random.randint(0, 150))
        with suppress(asyncio.CancelledError):
            await history.live()
        await history.start_again()
