import errno
from contextlib import suppress
from random import Random

import pytest

from klamm.broker.disk import LocalDisk
from klamm.broker.disk.whole_files import write_file
from klamm.broker.log.directory import DataDirectory
from klamm.errors import KlammError
from tests.broker.log.rig import scenario
from tests.support.memory_disk import Crashed, MemoryDisk


def open_directory(disk, path="/var/data", node_id=1):
    return DataDirectory.open(disk, path, node_id=node_id, random=Random())


def used_disk(seed=0, *, clean):
    disk = MemoryDisk(seed)
    directory = open_directory(disk)
    directory.acknowledge_loss()
    if clean:
        directory.mark_clean()
    directory.close()
    return disk


def test_a_second_broker_is_refused_until_the_first_closes(tmp_path):
    first = open_directory(LocalDisk(), str(tmp_path))
    with pytest.raises(KlammError, match="Another broker"):
        open_directory(LocalDisk(), str(tmp_path))
    first.close()
    assert open_directory(LocalDisk(), str(tmp_path)).directory_id == first.directory_id


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("klamm.json", b'{"format_version": 2, "new": []}', "has format 2"),
        ("klamm.json", b'{"format_version": 1, "node_id": 0, "directory_id": "d"}', "belongs to node 0"),
        ("klamm.json", b"\xff{", "is damaged"),
        ("meta.properties", b"node.id=1", "Apache Kafka"),
        ("t-0/00000000000000000000.log", b"", "no klamm.json"),
    ],
)
def test_a_directory_that_is_not_ours_is_refused_in_one_line(tmp_path, name, content, reason):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    disk = LocalDisk()
    for _ in range(2):
        with pytest.raises(KlammError, match=reason) as caught:
            open_directory(disk, str(tmp_path))
    assert "\n" not in str(caught.value)
    assert (tmp_path / name).read_bytes() == content


def test_a_directory_that_cannot_be_written_is_refused_with_the_cause(tmp_path):
    disk = MemoryDisk()
    disk.fail("create", code=errno.EACCES)
    with pytest.raises(KlammError, match=r"/var/data.*Permission denied"):
        open_directory(disk)
    (tmp_path / "file").touch()
    with pytest.raises(KlammError, match="Not a directory"):
        open_directory(LocalDisk(), str(tmp_path / "file"))


def test_other_files_do_not_make_a_directory_foreign(tmp_path):
    (tmp_path / "lost+found").mkdir()
    (tmp_path / "metadata.db").touch()
    assert open_directory(LocalDisk(), str(tmp_path)).cluster_id is None


@scenario
async def test_the_cluster_and_the_metadata_position_survive_a_power_cut():
    disk = MemoryDisk()
    directory = open_directory(disk)
    directory.bind("ours")
    await directory.save_metadata_position(42)
    directory = open_directory(disk.power_cut())
    directory.bind("ours")
    assert (directory.cluster_id, directory.metadata_position) == ("ours", 42)
    with pytest.raises(KlammError, match=r"'ours'.*'theirs'"):
        directory.bind("theirs")


@pytest.mark.parametrize(
    ("clean", "reboot", "may_have_lost"),
    [(True, False, False), (True, True, False), (False, False, False), (False, True, True)],
)
def test_data_may_be_lost_only_by_an_unclean_stop_and_a_reboot(clean, reboot, may_have_lost):
    disk = used_disk(clean=clean)
    directory = open_directory(disk.power_cut() if reboot else disk.crash())
    assert (directory.was_clean, directory.may_have_lost_data) == (clean, may_have_lost)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("changes", range(2))
def test_the_clean_marker_is_gone_for_good_once_the_directory_is_open(changes, seed):
    disk = used_disk(seed, clean=True)
    disk.crash_after(changes)
    with pytest.raises(Crashed):
        open_directory(disk)
    disk = disk.crash()
    open_directory(disk)
    assert not open_directory(disk.power_cut()).was_clean


@pytest.mark.parametrize("changes", range(16))
@pytest.mark.parametrize("is_new", [False, True])
def test_possible_loss_is_remembered_through_crashes_and_clean_stops_until_acknowledged(is_new, changes):
    disk = MemoryDisk(changes) if is_new else used_disk(changes, clean=False).power_cut()
    disk.crash_after(changes)
    with suppress(Crashed):
        open_directory(disk).mark_clean()
    disk = disk.crash()
    directory = open_directory(disk)
    assert directory.may_have_lost_data
    directory.acknowledge_loss()
    assert not open_directory(disk.crash()).may_have_lost_data


def test_a_damaged_state_file_means_the_worst():
    disk = used_disk(clean=True)
    write_file(disk, "/var/data/klamm.state", b"\xff" * 512)
    directory = open_directory(disk)
    assert (directory.was_clean, directory.may_have_lost_data) == (False, True)
