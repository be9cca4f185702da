"""A partition whose segments, indexes and checkpoints were damaged while the broker was down."""

import asyncio
from contextlib import suppress

from klamm.broker.disk.whole_files import read_file
from klamm.broker.log.failures import DamagedRecords
from klamm.errors import KafkaError
from klamm.records.header import HEADER_BYTES, MAGIC_AT, checksum_matches, read_header
from tests.broker.log.compacting import CompactedRig
from tests.broker.log.rig import NOW, STOPS, as_bytes, batches_of, read, split
from tests.fuzz.mutation import mutate
from tests.fuzz.targets.batches import resealed


def recovery(random):
    problems = []
    with asyncio.Runner() as runner:
        runner.get_loop().set_exception_handler(lambda _, context: problems.append(context))
        is_whole = runner.run(_recover(random))
    assert not problems, problems
    return is_whole


async def _recover(random):
    rig = CompactedRig(segment_bytes=random.choice([300, 1000]), index_interval_bytes=random.choice([0, 150]))
    await _write(random, rig)
    written = batches_of(rig.log)
    await rig.log.sync()
    await rig.stop(random.choice(STOPS))
    is_forged = random.random() < 0.3
    for _ in range(random.choice([1, 1, 2, 4])):
        _damage(random, rig, is_forged)

    rig.start()
    served = _served(rig.log)
    # A batch's offset and epoch lie outside its checksum.
    assert is_forged or {each[MAGIC_AT:] for each in served} <= {each[MAGIC_AT:] for each in written}
    await _use(random, rig)
    await rig.restart(random.choice(STOPS))
    _served(rig.log)
    return served == written


async def _write(random, rig):
    sequences = dict.fromkeys([1, 2], 0)
    for step in range(random.randint(1, 25)):
        rig.now += random.choice([0, 1000])
        producer, epoch = random.choice([-1, 1, 2]), step // 8
        pairs = [random.choice(["a=1", "b=22", "c=333", "a"]) for _ in range(random.randint(1, 3))]
        options = {"codec": random.choice([0, 0, 1, 2, 3, 4]), "leader_epoch": epoch}
        if producer < 0:
            rig.put(*pairs, **options)
        else:
            rig.put(
                *pairs,
                producer=producer,
                sequence=sequences[producer],
                transactional=producer == 2,
                **options,
            )
            sequences[producer] += len(pairs)
        if producer == 2 and random.random() < 0.6:
            rig.end(2, commit=random.random() < 0.5, leader_epoch=epoch)
        if random.random() < 0.04:
            await rig.clean()
        elif random.random() < 0.1:
            await rig.manager.checkpoint({("t", 0): rig.log.end_offset})
            await rig.manager.idle()


def _damage(random, rig, is_forged):
    disk = rig.disk
    checkpoints = [
        f"{rig.path}/{name}" for name in sorted(disk.list_directory(rig.path)) if "checkpoint" in name
    ]
    segments, others = ([rig.path_of(name) for name in sorted(rig.names(suffix))] for suffix in (".log", ""))
    path = random.choice(random.choice([segments or others, others + checkpoints]))
    data = read_file(disk, path)
    if is_forged and path in segments and (batches := _sound_batches(data)):
        victim = random.randrange(len(batches))
        batches[victim] = resealed(random, batches[victim])
        data = b"".join(batches)
    elif random.random() < 0.1:
        disk.remove(path)
        return
    else:
        data = read_file(disk, random.choice(others)) if random.random() < 0.05 else mutate(random, data)
    file = disk.open(path)
    file.truncate(0)
    file.write([data], 0, len(data))


def _sound_batches(data):
    batches = []
    for batch in split(data):
        if len(batch) < HEADER_BYTES or not checksum_matches(batch, 0, len(batch)):
            break
        batches.append(batch)
    return batches


def _served(log):
    """All that a consumer would be given, if it sought past each damaged stretch."""
    batches, offset = [], log.start_offset
    while offset < log.end_offset:
        try:
            found = list(split(as_bytes(read(log, offset, wait=True, copy=True))))
        except DamagedRecords as damage:
            offset = damage.next_offset
            continue
        if not found:
            break
        batches += found
        assert read_header(found[-1]).last_offset >= offset
        offset = read_header(found[-1]).last_offset + 1
    return batches


async def _use(random, rig):
    """Each of these goes by another index."""
    log = rig.log
    with suppress(KafkaError):
        await log.offset_for_timestamp(NOW + random.randrange(15_000), until=log.end_offset)
        await log.offset_of_max_timestamp(until=log.end_offset)
    log.aborted_between(log.start_offset, log.end_offset, wait=True)
    log.end_of_epoch(random.randrange(4))
    if random.random() < 0.3:
        log.truncate_to(random.randint(log.start_offset, log.end_offset))
    offset = rig.put("z=after", leader_epoch=max(log.latest_epoch, 0))
    assert read_header(batches_of(log, offset)[-1]).base_offset == offset
    if random.random() < 0.5:
        await rig.clean()
