"""`klamm serve`, as a process of its own."""

import os
import signal
import socket
import subprocess
import sys

import pytest
from confluent_kafka.admin import ConfigResource

import klamm
from tests.support.process import LOOPBACK
from tests.support.topics import TIMEOUT, admin_client

KLAMM = [sys.executable, "-m", "klamm"]


def run(*args, **options):
    return subprocess.run([*KLAMM, *map(str, args)], capture_output=True, text=True, timeout=60, **options)


def refusal(data_dir, *args, status):
    """The one line with which a broker declines to start."""
    result = run("serve", "--data-dir", data_dir, "--listen", f"{LOOPBACK}:0", *args)
    assert (result.returncode, result.stdout) == (status, "")
    *logged, line = result.stderr.splitlines()
    assert line.startswith("klamm: ")
    assert all(" INFO " in earlier or " WARNING " in earlier for earlier in logged)
    return line


def test_version_is_the_packages():
    assert run("--version").stdout == f"klamm {klamm.__version__}\n"


def test_an_unknown_flag_is_wrong_usage():
    result = run("serve", "--lisen", f"{LOOPBACK}:0")
    assert result.returncode == 2
    assert "--listen" in result.stderr


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_broker_prints_only_its_ready_line_and_exits_with_0_when_stopped(new_broker, stop):
    server = new_broker()
    server.process.send_signal(stop)
    assert server.process.wait(60) == 0
    assert server.stdout == f"Klamm is ready on {server.bootstrap_servers}\n"


def test_flags_variables_and_the_file_all_reach_the_broker(new_broker, tmp_path, monkeypatch):
    file = tmp_path / "server.properties"
    file.write_text("num.partitions=3\nnum.io.threads=8\nlog.retention.hours=1\n")
    monkeypatch.setitem(os.environ, "KLAMM_CFG_LOG_RETENTION_HOURS", "2")
    server = new_broker("--config", file, "--node-id", "0", "--rack", "east", "--set", "group.max.size=5")

    admin = admin_client(server)
    [future] = admin.describe_configs([ConfigResource("broker", "0")]).values()
    values = {name: entry.value for name, entry in future.result(TIMEOUT).items()}
    keys = "num.partitions", "log.retention.hours", "group.max.size"
    assert [values[key] for key in keys] == ["3", "2", "5"]
    assert [(node.id, node.rack) for node in admin.describe_cluster().result(TIMEOUT).nodes] == [(0, "east")]
    assert server.log.count("num.io.threads") == 1


def test_a_bad_setting_is_one_line_and_creates_nothing(tmp_path):
    line = refusal(tmp_path / "data", "--set", "num.partitons=2", status=2)
    assert "Did you mean num.partitions?" in line
    assert not (tmp_path / "data").exists()


def test_a_port_in_use_is_one_line(tmp_path):
    with socket.create_server((LOOPBACK, 0)) as taken:
        address = f"{LOOPBACK}:{taken.getsockname()[1]}"
        line = refusal(tmp_path, "--listen", address, status=1)
    assert address in line
    assert "in use" in line


def test_a_directory_that_cannot_be_written_is_one_line(tmp_path):
    (tmp_path / "file").touch()
    assert str(tmp_path / "file" / "data") in refusal(tmp_path / "file" / "data", status=1)


def test_a_second_broker_on_a_directory_is_refused_and_the_first_serves_on(new_broker):
    first = new_broker()
    assert "Another broker is using" in refusal(first.data_dir, status=1)
    assert list(admin_client(first).list_topics(timeout=TIMEOUT).brokers) == [1]
