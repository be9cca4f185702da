"""`klamm user`, `klamm acl` and `klamm quota`, over a secured connection."""

import os
import pty
import subprocess
from pathlib import Path

import pytest

import klamm
from tests.support.cli import PROGRAM, klamm_json, run_klamm
from tests.support.logins import PASSWORD, login
from tests.support.secured import PASSWORDS, PLAIN_MODULE

BOTH = ["SCRAM-SHA-256", "SCRAM-SHA-512"]


@pytest.fixture
def secured(secured_klamm):
    return secured_klamm


@pytest.fixture
def as_admin(secured, tmp_path):
    """A file as Kafka's tools take it."""
    ca = " \\\n  ".join(Path(secured.certificates.ca).read_text().splitlines())
    file = tmp_path / "admin.properties"
    file.write_text(
        f"bootstrap.servers={secured.servers('SASL_SSL')}\n"
        "security.protocol=SASL_SSL\n"
        "sasl.mechanism=PLAIN\n"
        f"sasl.jaas.config={PLAIN_MODULE} required \\\n"
        f'  username="admin" \\\n  password="{PASSWORDS["admin"]}";\n'
        f"ssl.truststore.type=PEM\nssl.truststore.certificates={ca}\n"
    )
    return "--command-config", file


def check_can_log_in(secured, user):
    with klamm.Admin(**login(secured, "SASL_PLAINTEXT", "SCRAM-SHA-512", user)) as admin:
        admin.describe_cluster()


def test_a_new_user_gets_rights_uses_them_and_is_removed(secured, as_admin, topic_name, tmp_path):
    name = topic_name
    typed = f"\ufeff{PASSWORD}\r\n\r\n".encode()
    assert klamm_json("user", "set", name, *as_admin, stdin=typed) == {
        "user": name,
        "mechanisms": BOTH,
        "applied": True,
    }
    assert {"user": name, "iterations": dict.fromkeys(BOTH, 4096)} in klamm_json("user", "list", *as_admin)

    # As kcat takes it.
    file = tmp_path / "user.properties"
    file.write_text(
        f"security.protocol=sasl_ssl\nssl.ca.location={secured.certificates.ca}\n"
        f"sasl.mechanisms=SCRAM-SHA-256\nsasl.username={name}\nsasl.password={PASSWORD}\n"
    )
    as_user = "-b", secured.servers("SASL_SSL"), "--command-config", file
    assert b"AUTHORIZATION_FAILED" in run_klamm("produce", name, *as_user, stdin=b"no\n", status=1).stderr
    run_klamm("acl", "add", name, "--producer", "--consumer", "--topic", name, *as_admin)
    run_klamm("produce", name, *as_user, stdin=b"yes\n")
    assert run_klamm("consume", name, "--from", "earliest", "--until-end", *as_user).stdout == b"yes\n"

    assert b"--yes" in run_klamm("user", "delete", name, *as_admin, status=2).stderr
    check_can_log_in(secured, name)
    assert not klamm_json("user", "delete", name, "--dry-run", "--yes", *as_admin)["applied"]
    run_klamm("user", "delete", name, "--yes", *as_admin)
    assert b"Check the user name and password" in run_klamm("user", "list", *as_user, status=1).stderr


def test_the_password_is_asked_for_twice_and_not_shown(secured, as_admin, topic_name):
    terminal, seat = pty.openpty()
    command = [*PROGRAM, "user", "set", topic_name, *map(str, as_admin)]
    with subprocess.Popen(command, stdin=seat, stdout=seat, stderr=seat, start_new_session=True) as process:
        shown = b""
        for prompt, typed in ((b"Password for", PASSWORD), (b"Again", PASSWORD), (b"Set the password", "")):
            while prompt not in shown:
                shown += os.read(terminal, 4096)
            os.write(terminal, f"{typed}\n".encode())
    os.close(terminal)
    os.close(seat)
    assert process.returncode == 0
    assert PASSWORD.encode() not in shown
    check_can_log_in(secured, topic_name)


@pytest.mark.parametrize(
    ("arguments", "stdin", "reason"),
    [
        (["user", "set", "ann", "s3cr3T"], b"", "by prompt, standard input or --password-file"),
        (["user", "set", "ann"], b"s3cr3T\nmore\n", "must hold one line"),
        (["user", "set", "ann"], b"s3cr3T \n", "white space around the password"),
        (["user", "set", "ann"], "s3cr3T".encode("utf-16"), "not UTF-8"),
        (["quota", "set", "producer_byte_rate=1"], b"", "Say whose quota"),
        (["quota", "set", "--user", "ann", "producer_byte_rate=1MB"], b"", "a number above 0"),
        (["acl", "add", "ann", "--topic", "t"], b"", "Say what the rule is about"),
    ],
)
def test_wrong_usage_is_refused_before_connecting(arguments, stdin, reason):
    errors = run_klamm(*arguments, servers="127.0.0.1:1", stdin=stdin, status=2).stderr.decode()
    assert reason in errors
    assert "s3cr3T" not in errors


def test_removing_a_principals_rules_shows_them_first_and_spares_denials(as_admin, topic_name):
    name = topic_name
    allowed = klamm_json("acl", "add", name, "--operation", "Read", "--topic", name, *as_admin)["acls"]
    denial = "--deny", "--operation", "all", "--topic", name[:-1], "--prefixed", "--host", "127.0.0.2"
    denied = klamm_json("acl", "add", name, *denial, *as_admin)["acls"]
    assert denied == [
        {
            "principal": f"User:{name}",
            "operation": "all",
            "resource_type": "topic",
            "resource_name": name[:-1],
            "pattern_type": "prefixed",
            "permission": "deny",
            "host": "127.0.0.2",
        }
    ]
    shown = run_klamm("acl", "remove", name, *as_admin, status=2).stdout.decode().splitlines()
    assert [row.split() for row in shown[1:]] == [list(allowed[0].values())]
    assert klamm_json("acl", "remove", name, "--yes", *as_admin) == {"acls": allowed, "applied": True}
    listed = klamm_json("acl", "list", name, "--topic", name, *as_admin)
    assert [rule for rule in listed if rule["principal"] != "User:*"] == denied


def test_quotas_are_set_listed_and_deleted(as_admin, topic_name):
    whose = "--user", "<default>", "--client-id", topic_name
    run_klamm("quota", "set", *whose, "producer_byte_rate=10e6", "consumer_byte_rate=2048", *as_admin)
    assert not klamm_json("quota", "delete", *whose, "--dry-run", "--yes", *as_admin)["applied"]
    assert klamm_json("quota", "delete", *whose, "consumer_byte_rate", "--yes", *as_admin) == {
        "user": "<default>",
        "client_id": topic_name,
        "ip": None,
        "limits": {"consumer_byte_rate": 2048},
        "applied": True,
    }
    rows = [row.split() for row in run_klamm("quota", "list", *as_admin).stdout.decode().splitlines()]
    assert [row for row in rows if topic_name in row] == [
        ["<default>", topic_name, "-", "producer_byte_rate", "10000000"]
    ]
    run_klamm("quota", "delete", *whose, "consumer_byte_rate", "--yes", *as_admin, status=1)
