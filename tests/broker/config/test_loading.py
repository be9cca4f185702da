"""From flags, variables and files to a BrokerConfig. Nothing here opens a socket."""

import logging
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from klamm.broker.config.broker import BrokerConfig, as_topic_values
from klamm.broker.config.foreign import KAFKA_KEYS
from klamm.broker.config.loading import HONOURED_KEYS, Flags, load
from klamm.errors import InvalidConfig

STOCK_FILE = Path(__file__).with_name("server.properties")


def loaded(*assignments, environment=None, file=None, **flags):
    return load(Flags(**flags), assignments, environment or {}, file and str(file))


def refusal(*assignments, **options):
    with pytest.raises(InvalidConfig) as caught:
        loaded(*assignments, **options)
    assert str(caught.value).isprintable()
    return str(caught.value)


def test_without_settings_a_broker_is_node_1_on_loopback():
    config = loaded()
    assert config == BrokerConfig()
    assert (config.node_id, config.listen, config.data_dir) == (1, ("127.0.0.1", 9092), "klamm-data")


def test_flags_win_over_set_then_the_environment_then_the_file(tmp_path):
    file = tmp_path / "server.properties"
    file.write_text("broker.id=4")
    environment = {"KLAMM_CFG_NODE_ID": "3", "NODE_ID": "9"}

    assert loaded(file=file).node_id == 4
    assert loaded(file=file, environment=environment).node_id == 3
    assert loaded("broker.id=2", file=file, environment=environment).node_id == 2
    assert loaded("node.id=2", file=file, environment=environment, node_id="0").node_id == 0


def test_kafkas_stock_file_is_taken_as_it_is():
    config = loaded(file=STOCK_FILE)
    assert (config.listen, config.listeners[0].advertised) == (("0.0.0.0", 9092), ("localhost", 9092))
    assert config.data_dir == "/tmp/kraft-combined-logs"
    assert as_topic_values(config.static) == {"retention_ms": 604_800_000, "segment_bytes": 1 << 30}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"# Größe\n{text}".encode("latin-1"),
        lambda text: text.replace("=", " : ").replace("\n", " \t\n").encode(),
        lambda text: text.replace(",", ", \\\n    ").encode(),
    ],
    ids=["windows", "latin-1 comment", "colons and blanks", "continued lines"],
)
def test_a_file_gives_the_same_config_however_it_was_saved(tmp_path, resave):
    file = tmp_path / "server.properties"
    file.write_bytes(resave(STOCK_FILE.read_text()))
    assert loaded(file=file) == loaded(file=STOCK_FILE)


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    file = tmp_path / "server.properties"
    assert "server.properties': No such file" in refusal(file=file)
    file.write_text(r"log.dirs=C:\users")
    assert "backslash twice" in refusal(file=file)


def test_keys_that_mean_nothing_here_are_named_once_in_the_log(caplog):
    caplog.set_level(logging.INFO)
    loaded("num.io.threads=4", "num.partitions=2", file=STOCK_FILE)
    assert caplog.text.count("num.io.threads") == 1
    assert "num.partitions" not in caplog.text


def test_a_default_for_topics_that_has_no_effect_yet_says_so(caplog):
    loaded("log.preallocate=true", "log.cleanup.policy=delete")
    assert caplog.messages == ["log.preallocate is set to 'true'. It has no effect in Klamm yet."]


@pytest.mark.parametrize(
    ("assignment", "advice"),
    [
        ("log.retention.hour=1", "Did you mean log.retention.hours?"),
        ("NUM.PARTITIONS=1", "Did you mean num.partitions?"),
        ("zookeeper.conect=localhost:2181", "Did you mean zookeeper.connect?"),
        ("max.message.bytes=1", "A broker's is message.max.bytes"),
        ("num.partitions=0", "from 1 to 2147483647"),
        ("num.partitions=1_000", "whole number"),
        ("log.segment.bytes=1GB", "from 1048576"),
        ("compression.type=zstandard", "one of producer, uncompressed, gzip, snappy, lz4, zstd"),
        ("delete.topic.enable=no", "true or false"),
        ("num.partitions", "KEY=VALUE"),
        ("group.max.session.timeout.ms=5", "must not exceed"),
        ("listeners=localhost:9092", "PLAINTEXT://HOST:PORT"),
        ("listeners=PLAINTEXT://localhost:70000", "0 to 65535"),
        ("listeners=PLAINTEXT://localhost:1,PLAINTEXT://localhost:2", "PLAINTEXT twice"),
        ('log.dirs="/data"', "quotes"),
        ("log.dirs=", "one data directory"),
    ],
)
def test_a_misspelt_key_or_bad_value_is_refused_with_what_is_valid(assignment, advice):
    assert advice in refusal(assignment)


def test_a_refusal_says_where_the_key_was_set():
    assert "KLAMM_CFG_" in refusal(environment={"KLAMM_CFG_NUM_PARTITIONS": "many"})


@pytest.mark.parametrize(
    "assignments",
    [
        ["zookeeper.ssl.client.enable=true"],
        ["authorizer.class.name=com.example.Authorizer"],
        ["sasl.enabled.mechanisms=GSSAPI"],
        ["sasl.oauthbearer.jwks.endpoint.url=https://example.invalid"],
        ["ssl.cipher.suites=TLS_AES_256_GCM_SHA384"],
        ["security.inter.broker.protocol=SSL"],
        ["listeners=IN://localhost:9093"],
        ["controller.quorum.voters=1@localhost:9093,2@localhost:9094"],
        ["process.roles=controller"],
        ["remote.log.storage.system.enable=true"],
        ["log.dirs=/a,/b"],
    ],
    ids=str,
)
def test_a_key_that_would_be_unsafe_to_ignore_is_refused_even_under_a_flag(assignments):
    assert assignments[0].partition("=")[0] in refusal(*assignments, listen="127.0.0.1:0")


def test_a_security_key_that_asks_for_nothing_is_accepted():
    harmless = ["authorizer.class.name=", "ssl.client.auth=none", "security.inter.broker.protocol=PLAINTEXT"]
    assert loaded(*harmless).listeners == BrokerConfig().listeners


def test_a_refusal_does_not_print_a_password():
    assert "hunter2" not in refusal("delegation.token.secret.key=hunter2")


@pytest.mark.parametrize("listen", ["0.0.0.0:9092", ":9092", "[::]:9092"])
def test_listening_on_all_interfaces_needs_an_address_to_advertise(listen):
    assert "--advertise" in refusal(listen=listen)
    assert "--advertise" in refusal(f"listeners=PLAINTEXT://{listen}")
    assert "--advertise" in refusal(advertise=listen)
    assert loaded(listen=listen, advertise="localhost:9092").listeners[0].advertised == ("localhost", 9092)


def test_a_listener_may_have_any_name_that_maps_to_plaintext():
    config = loaded(
        "listeners=quorum://:9093,inside://[::1]:9094",
        "controller.listener.names=QUORUM",
        "listener.security.protocol.map=QUORUM:SSL,INSIDE:PLAINTEXT",
    )
    assert config.listen == ("::1", 9094)


def test_log_dirs_wins_over_log_dir_and_the_flag_may_hold_a_comma():
    assert loaded("log.dirs=/a", "log.dir=/b").data_dir == "/a"
    assert loaded("log.dir=/b").data_dir == "/b"
    assert loaded("log.dirs=/a", data_dir="one,two").data_dir == "one,two"


@pytest.mark.parametrize(
    ("assignments", "retention_ms"),
    [
        (["log.retention.hours=2"], 7_200_000),
        (["log.retention.minutes=3", "log.retention.hours=2"], 180_000),
        (["log.retention.hours=2", "log.retention.ms=4", "log.retention.minutes=3"], 4),
        (["log.retention.hours=-1"], -1),
    ],
)
def test_milliseconds_win_over_minutes_and_those_over_hours(assignments, retention_ms):
    assert as_topic_values(loaded(*assignments).static) == {"retention_ms": retention_ms}


@given(st.sampled_from(HONOURED_KEYS + KAFKA_KEYS) | st.text(), st.text() | st.integers().map(str))
def test_any_setting_is_accepted_or_refused_in_one_line(key, text):
    message = ""
    try:
        loaded(f"{key}={text}")
    except InvalidConfig as error:
        message = str(error)
    assert message.isprintable()


@pytest.mark.parametrize("unit", ["ms", "minutes", "hours"])
def test_a_retention_of_0_which_would_empty_every_topic_is_refused(unit):
    assert "but not 0" in refusal(f"log.retention.{unit}=0")
    assert as_topic_values(loaded(f"log.retention.{unit}=-1").static) == {"retention_ms": -1}
