"""TLS over sockets that fill up, and the loading and conversion of certificates."""

import asyncio
import socket
import ssl
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from random import Random
from shutil import which

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from klamm.net import tls
from klamm.net.connection import Connection
from klamm.net.sockets import SocketStream
from tests.support.process import LOOPBACK


@asynccontextmanager
async def joined(certificates, buffer_bytes):
    """The two ends of one connection."""
    serving, asking = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.load_identity(serving, certificate_file=certificates.server.keystore)
    tls.load_trusted(asking, file=certificates.ca)
    with socket.create_server((LOOPBACK, 0)) as listener:
        sockets = [socket.create_connection(listener.getsockname()), listener.accept()[0]]
    for each in sockets:
        each.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, buffer_bytes)
    near, far = (SocketStream(each, LOOPBACK) for each in sockets)
    ends = await asyncio.gather(tls.connect(near, asking, LOOPBACK), tls.accept(far, serving))
    try:
        yield ends
    finally:
        for end in ends:
            end.close()


def test_frames_come_back_whole_when_both_sockets_are_full(certificates):
    random = Random(1)
    sent = [random.randbytes(random.choice([1, 16_380, 65_536, 300_000])) for _ in range(40)]

    async def scenario():
        async with joined(certificates, 32_768) as (near, far):
            received, done = [], asyncio.Event()

            def echo(data, start, end):
                server.send([data[start - 4 : end]])
                return True

            def collect(data, start, end):
                received.append(data[start:end])
                if len(received) == len(sent):
                    done.set()
                return True

            server = Connection(far, 10**6, echo, lambda error: done.set())
            client = Connection(near, 10**6, collect, lambda error: done.set(), asks=True)
            for payload in sent:
                client.send([len(payload).to_bytes(4), payload])
            await done.wait()
            return received

    assert asyncio.run(scenario()) == sent


def test_a_stream_that_never_runs_dry_gets_no_more_turns_as_time_goes_on(certificates):
    async def scenario():
        async with joined(certificates, 1 << 20) as (near, far):
            for _ in range(3):
                near.send([bytes(40_000)], False)
            reads = []
            far.watch_readable(lambda: reads.append(far.receive(1)))
            for _ in range(50):
                await asyncio.sleep(0)
            return len(reads)

    # One for the socket, and one for what is decrypted already.
    assert 0 < asyncio.run(scenario()) <= 2 * 50


def test_a_second_close_spares_the_socket_that_has_taken_the_descriptor():
    async def scenario():
        old = socket.socket()
        descriptor, stream = old.fileno(), SocketStream(old, LOOPBACK)
        stream.close()
        loop = asyncio.get_running_loop()
        with socket.socket() as new:
            assert new.fileno() == descriptor
            loop.add_reader(descriptor, print)
            stream.close()
            assert loop.remove_reader(descriptor)

    asyncio.run(scenario())


def test_files_are_loaded_where_nothing_can_be_written(certificates, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    context, server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), certificates.server
    tls.load_identity(context, certificate_file=server.keystore)
    tls.load_identity(context, certificate_file=server.certificate, key_file=server.key)
    with pytest.raises(ValueError, match="TMPDIR"):
        tls.load_identity(context, certificate_pem=Path(server.keystore).read_text())


@pytest.mark.skipif(which("openssl") is None, reason="openssl is not installed")
def test_the_advised_command_puts_the_own_certificate_before_the_ca(certificates, tmp_path):
    key = serialization.load_pem_private_key(Path(certificates.server.key).read_bytes(), None)
    own, ca = (
        x509.load_pem_x509_certificate(Path(file).read_bytes())
        for file in (certificates.server.certificate, certificates.ca)
    )
    store = pkcs12.serialize_key_and_certificates(b"own", key, own, [ca], serialization.NoEncryption())
    (tmp_path / "my store.p12").write_bytes(store)
    with pytest.raises(ValueError, match="openssl") as refusal:
        tls.refuse_store("PKCS12", "my store.p12")
    command = str(refusal.value).rpartition(": ")[2].replace("pkcs12 -in", "pkcs12 -passin pass: -in")
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    converted = tmp_path / "my store.pem"
    assert x509.load_pem_x509_certificates(converted.read_bytes()) == [own, ca]
    tls.load_identity(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), certificate_file=str(converted))
