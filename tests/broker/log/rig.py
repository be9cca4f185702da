"""A data directory with one partition, which a test can write to, kill and start again."""

import asyncio
import functools
from random import Random

from klamm.broker.config.topic import TopicConfig
from klamm.broker.disk.whole_files import read_file
from klamm.broker.log.directory import DataDirectory
from klamm.broker.log.manager import LogManager
from klamm.protocol.payload import Span
from klamm.records.build import build_batch
from klamm.records.control import Marker
from klamm.records.header import HEADER_BYTES, read_header
from klamm.records.read import Record, read_records
from klamm.records.validate import BatchRules, read_sole_header, validate_batch
from tests.support.memory_disk import MemoryDisk

TOPIC_ID = b"the-topic-id-one"
NOW = 1_700_000_000_000
DAY = 86_400_000


def scenario(test):
    """Run an async test on a loop of its own, and fail it if a background task raised."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        unhandled = []
        with asyncio.Runner() as runner:
            runner.get_loop().set_exception_handler(lambda _, context: unhandled.append(context))
            runner.run(test(*args, **kwargs))
        assert not unhandled

    return run


def batch(*values, timestamps=None, producer=-1, epoch=0, sequence=0, codec=0, transactional=False):
    records = [
        Record(None, value, at) for value, at in zip(values, timestamps or [NOW] * len(values), strict=True)
    ]
    if producer < 0:
        epoch = sequence = -1
    data = build_batch(
        records,
        codec=codec,
        producer_id=producer,
        producer_epoch=epoch,
        base_sequence=sequence,
        transactional=transactional,
    )
    return validate_batch(read_sole_header(data, 0, len(data)), data, 0, BatchRules(), NOW)


def stored(offset, *values, leader_epoch=0, **options):
    """A batch as a leader would send it."""
    return b"".join(batch(*values, **options).buffers(offset, leader_epoch))


def value(number):
    return b"%040d" % number


BATCH_BYTES = len(stored(0, value(0)))


def as_bytes(payload):
    return payload.to_bytes() if isinstance(payload, Span) else payload.read(0, payload.size)


def split(data):
    """The whole batches in `data`."""
    at = 0
    while at + HEADER_BYTES <= len(data) and at + (size := read_header(data, at).size) <= len(data):
        yield data[at : at + size]
        at += size


def read(log, offset, **options):
    options = {"until": log.end_offset, "max_bytes": 1 << 20, "at_least_one": True} | options
    return log.read(offset, **options)


def offsets_in(payload):
    return [record.offset for data in split(as_bytes(payload)) for record in read_records(data)]


def batches_of(log, offset=None):
    offset = log.start_offset if offset is None else offset
    batches = []
    while found := list(split(as_bytes(read(log, offset, wait=True)))):
        batches += found
        offset = read_header(found[-1]).last_offset + 1
    return batches


def values_of(log, offset=None):
    return [record.value for data in batches_of(log, offset) for record in read_records(data)]


class Rig:
    """It is its own clock."""

    def __init__(self, disk=None, path="/data", *, fsync=False, **config):
        self.disk = disk or MemoryDisk()
        self.path = path
        self.fsync = fsync
        self.config = TopicConfig(**config)
        self.now = NOW
        self.random = Random(0)
        self.start()

    def span_ms(self, age_ms, now_ms):
        return age_ms

    def wall_ms(self):
        return self.now

    def start(self, *, open_log=True):
        self.directory = DataDirectory.open(self.disk, self.path, node_id=1, random=self.random)
        self.manager = LogManager(
            self.directory, self.disk, self, self.random, fsync=self.fsync, producer_id_expiration_ms=DAY
        )
        if open_log:
            self.log = self.manager.open("t", 0, TOPIC_ID, self.config)

    async def stop(self, how="clean"):
        if how == "clean":
            await self.manager.close({})
            self.directory.close()
        else:
            self.disk = self.disk.crash() if how == "crash" else self.disk.power_cut()

    async def restart(self, how="clean"):
        await self.stop(how)
        self.start()

    def append(self, *values, leader_epoch=0, **options):
        return self.log.append(batch(*values, **options), leader_epoch, self.now)

    def end(self, producer, *, commit, epoch=0, coordinator_epoch=0, bumps_epoch=False, leader_epoch=0):
        marker = Marker(commit, coordinator_epoch)
        return self.log.append_marker(
            producer, epoch, marker, leader_epoch, self.now, bumps_epoch=bumps_epoch
        )

    def fill(self, count, **options):
        """Append batches of one record, whose value tells its offset."""
        for _ in range(count):
            self.append(value(self.log.end_offset), **options)

    def replicate(self, data, max_epoch=99):
        self.log.append_replicated(data, 0, len(data), max_epoch=max_epoch, now_ms=self.now)

    def names(self, suffix=""):
        return [name for name in self.disk.list_directory(f"{self.path}/t-0") if name.endswith(suffix)]

    def path_of(self, name):
        return f"{self.path}/t-0/{name}"

    def read_file(self, name):
        return read_file(self.disk, self.path_of(name))

    def overwrite(self, name, position, data):
        file = self.disk.open(self.path_of(name))
        file.write([data], position, len(data))
        file.sync()


FIRST_LOG = f"{0:020}.log"
STOPS = ["clean", "crash", "power cut"]
