"""`klamm.Broker`, on a thread and in a child process."""

import asyncio
import os
import socket
import subprocess
import sys

import psutil
import pytest

import klamm
from klamm.errors import ConfigError, KlammError
from klamm.net.address import Address
from tests.support.leftovers import nothing_left_behind
from tests.support.transactions import RawProducer
from tests.support.waiting import wait_until
from tests.support.wire import Wire, batch_of

in_both_places = pytest.mark.parametrize("process", [False, True], ids=["thread", "process"])


def connect(broker):
    return Wire(Address.parse(broker.bootstrap_servers))


def run(code, directory):
    command = [sys.executable, "-c", f"import os, klamm\n{code}"]
    environment = os.environ | {"TMPDIR": str(directory)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)


@in_both_places
@pytest.mark.parametrize("keeps_data", [False, True])
def test_a_broker_that_was_used_leaves_nothing_behind(tmp_path, process, keeps_data):
    with nothing_left_behind(tmp_path / "temporary"):
        data_dir = tmp_path / "data" if keeps_data else None
        with klamm.Broker(data_dir=data_dir, process=process) as broker, connect(broker) as wire:
            wire.create_topic("orders")
            RawProducer(wire, "billing").start().write("orders")
            assert wire.values("orders") == [b"v"]
            broker.close()
            assert wire.is_closed_by_broker()


@in_both_places
def test_a_failed_start_names_its_remedy_and_leaves_nothing_behind(tmp_path, process):
    # In a process of its own, as it starts threads and opens files at its own pace.
    bystander = klamm.Broker(data_dir=tmp_path / "data", process=True)
    with bystander, socket.create_server(("127.0.0.1", 0)) as taken:
        with nothing_left_behind(tmp_path / "one"), pytest.raises(KlammError, match="Choose another port"):
            klamm.Broker(port=taken.getsockname()[1], process=process)
        with (
            nothing_left_behind(tmp_path / "two"),
            pytest.raises(KlammError, match="choose another data_dir"),
        ):
            klamm.Broker(data_dir=tmp_path / "data", process=process)


@in_both_places
def test_a_data_directory_keeps_records_for_the_next_broker(tmp_path, process):
    with klamm.Broker(data_dir=tmp_path, process=process) as broker, connect(broker) as wire:
        wire.create_topic("orders")
        wire.produce("orders", batch_of(b"paid"))
    port = Address.parse(broker.bootstrap_servers).port
    with klamm.Broker(data_dir=tmp_path, port=port) as again, connect(again) as wire:
        assert (again.bootstrap_servers, wire.values("orders")) == (broker.bootstrap_servers, [b"paid"])


def test_settings_come_from_the_arguments_and_not_the_environment(monkeypatch):
    monkeypatch.setenv("KLAMM_CFG_NUM_PARTITIONS", "9")
    with (
        klamm.Broker(config={"delete.topic.enable": False, "num.partitions": None}) as broker,
        klamm.Admin(broker.bootstrap_servers) as admin,
    ):
        config = admin.describe_broker_config(1)
    assert (config["delete.topic.enable"].value, config["num.partitions"].value) == ("false", "1")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"config": {"num_partitions": 2}}, "^Unknown broker setting.*Did you mean num.partitions"),
        ({"config": {"num.partitions": 0}}, "num.partitions"),
        ({"config": {"log.dirs": "x"}}, "data_dir"),
        ({"port": 70_000}, "0 to 65535"),
        ({"data_dir": ""}, "empty"),
    ],
)
def test_bad_arguments_are_refused(arguments, complaint):
    with pytest.raises(ConfigError, match=complaint):
        klamm.Broker(**arguments)


def test_it_starts_inside_a_running_loop():
    async def scenario():
        with klamm.Broker() as broker:
            async with klamm.AsyncAdmin(broker.bootstrap_servers) as admin:
                return await admin.list_topics()

    assert asyncio.run(scenario()) == []


@in_both_places
def test_an_unclosed_broker_ends_quietly_with_its_program_and_keeps_its_records(tmp_path, process):
    code = f"""
klamm.Broker(process={process})
broker = klamm.Broker(data_dir={str(tmp_path / "data")!r}, process={process})
klamm.Producer(broker.bootstrap_servers).send("orders", "paid")
"""
    ended = run(code, tmp_path)
    assert (ended.returncode, ended.stderr, os.listdir(tmp_path)) == (0, "", ["data"])
    with klamm.Broker(data_dir=tmp_path / "data") as broker, connect(broker) as wire:
        assert wire.values("orders") == [b"paid"]


def test_a_child_process_does_not_outlive_a_parent_that_dies(tmp_path):
    assert run("broker = klamm.Broker(process=True)\nos._exit(3)", tmp_path).returncode == 3
    wait_until(lambda: not os.listdir(tmp_path))


def test_the_death_of_a_child_process_is_reported_at_close(tmp_path):
    others = psutil.Process().children()
    broker = klamm.Broker(data_dir=tmp_path, process=True)
    (child,) = set(psutil.Process().children()) - set(others)
    child.kill()
    with pytest.raises(KlammError, match="ended with status -9"):
        broker.close()


@in_both_places
def test_a_forked_child_that_exits_leaves_the_broker_alone(tmp_path, process):
    code = f"""
with klamm.Broker(process={process}) as broker:
    if os.fork() == 0:
        raise SystemExit
    os.wait()
    with klamm.Admin(broker.bootstrap_servers) as admin:
        admin.create_topic("orders", timeout=30)
"""
    ended = run(code, tmp_path)
    assert (ended.returncode, os.listdir(tmp_path)) == (0, []), ended.stderr


def test_a_forked_child_that_lives_on_holds_no_connection_port_or_lock(tmp_path):
    code = f"""
import socket
broker = klamm.Broker(data_dir={str(tmp_path)!r})
port = int(broker.bootstrap_servers.split(":")[1])
client = socket.create_connection(("127.0.0.1", port), timeout=30)
klamm.Admin(broker.bootstrap_servers).list_topics()
ended, alive = os.pipe()
if os.fork() == 0:
    os.close(alive)
    os.read(ended, 1)
    os._exit(0)
broker.close()
assert client.recv(1) == b""
klamm.Broker(data_dir={str(tmp_path)!r}, port=port).close()
"""
    ended = run(code, tmp_path)
    assert ended.returncode == 0, ended.stderr


def test_at_exit_unclosed_clients_finish_before_an_unclosed_broker_stops(tmp_path):
    code = f"""
from klamm import Consumer, Producer, Broker
broker = Broker(data_dir={str(tmp_path)!r})
producer = Producer(broker.bootstrap_servers, linger_ms=60_000)
klamm.Admin(broker.bootstrap_servers).create_topic("orders")
producer.send("orders", "paid")
consumer = Consumer(broker.bootstrap_servers, group_id="billing")
consumer.subscribe(["orders"])
while not consumer.assignment():
    consumer.poll(timeout=0.05)
"""
    assert run(code, tmp_path).stderr == ""
    with klamm.Broker(data_dir=tmp_path) as broker, connect(broker) as wire:
        assert wire.values("orders") == [b"paid"]
        with klamm.Admin(broker.bootstrap_servers) as admin:
            assert admin.describe_group("billing").members == []
