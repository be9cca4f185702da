"""TLS around a stream, and the loading of certificates from PEM."""

import asyncio
import re
import shlex
import ssl
import textwrap
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from typing import Final, NoReturn

from klamm.net.network import Stream
from klamm.protocol.payload import Region

# What a connection holds encrypted, in each direction. OpenSSL's buffers never shrink below it again.
CHUNK_BYTES: Final = 64 * 1024
# The most that one read can give.
_RECORD_BYTES: Final = 16 * 1024


class TlsStream:
    """Bytes count as sent only once the socket has them, so a send that would block must be repeated."""

    def __init__(self, inner: Stream, context: ssl.SSLContext, server_hostname: str | None) -> None:
        self.peer_host = inner.peer_host
        self._inner = inner
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname is None, server_hostname)
        self._loop = asyncio.get_running_loop()
        self._on_readable: Callable[[], None] | None = None
        # Whether bytes may wait here that have left the socket, so that it would not wake us.
        self._has_more = True
        self._wake_is_due = False
        self._failure: OSError | None = None
        self._encrypted = memoryview(b"")
        self._plain_count = 0

    def peer_certificate(self) -> bytes | None:
        """In DER, if the peer showed one. It has been verified."""
        return self._tls.getpeercert(binary_form=True)

    async def shake_hands(self) -> None:
        is_done = False
        while not is_done:
            try:
                self._tls.do_handshake()
                is_done = True
            except ssl.SSLWantReadError:
                pass
            except ssl.SSLError:
                # The alert tells the peer what was wrong.
                with suppress(OSError):
                    self._inner.send([self._outgoing.read()], False)
                raise
            self._encrypted = memoryview(self._outgoing.read())
            await self._when_ready(self._inner.watch_writable, self._flush)
            if not is_done and not await self._when_ready(self._inner.watch_readable, self._fill):
                raise ConnectionResetError("The peer closed the connection during the TLS handshake.")

    async def _when_ready(
        self, watch: Callable[[Callable[[], None] | None], None], act: Callable[[], int]
    ) -> int:
        while True:
            with suppress(BlockingIOError):
                return act()
            ready = asyncio.Event()
            watch(ready.set)
            try:
                await ready.wait()
            finally:
                watch(None)

    def receive(self, limit: int) -> bytes:
        pieces: list[bytes] = []
        may_fill = True
        self._has_more = True
        try:
            if self._failure is not None:
                raise self._failure
            while limit:
                if may_fill and not (self._incoming.pending or self._tls.pending()):
                    if not (count := self._fill()):
                        break
                    may_fill = count == CHUNK_BYTES
                elif not (self._incoming.pending or self._tls.pending()):
                    raise BlockingIOError
                with suppress(ssl.SSLWantReadError):
                    if not (piece := self._tls.read(min(limit, _RECORD_BYTES))):
                        break
                    pieces.append(piece)
                    limit -= len(piece)
        except BlockingIOError:
            self._has_more = False
            if not pieces:
                raise
        except OSError as error:
            if not pieces:
                raise
            self._failure = error
        self._wake_if_buffered()
        return b"".join(pieces)

    def receive_into(self, buffer: memoryview) -> int:
        data = self.receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _fill(self) -> int:
        return self._incoming.write(self._inner.receive(CHUNK_BYTES))

    def send(self, buffers: Sequence[bytes | memoryview], more: bool) -> int:
        if not self._plain_count:
            room, pieces = CHUNK_BYTES, []
            for buffer in buffers:
                pieces.append(memoryview(buffer)[:room])
                room -= len(pieces[-1])
                if not room:
                    break
            self._encrypt(pieces[0] if len(pieces) == 1 else b"".join(pieces))
        return self._finish_send(more)

    def send_region(self, region: Region, skip: int) -> int:
        if not self._plain_count:
            self._encrypt(region.read(skip, CHUNK_BYTES))
        return self._finish_send(False)

    def _encrypt(self, plain: bytes | memoryview) -> None:
        self._plain_count = self._tls.write(plain)
        self._encrypted = memoryview(self._outgoing.read())

    def _finish_send(self, more: bool) -> int:
        self._flush(more)
        count, self._plain_count = self._plain_count, 0
        return count

    def _flush(self, more: bool = False) -> bool:
        while self._encrypted:
            self._encrypted = self._encrypted[self._inner.send([self._encrypted], more) :]
        self._encrypted = memoryview(b"")
        return True

    def watch_readable(self, callback: Callable[[], None] | None) -> None:
        self._on_readable = callback
        self._inner.watch_readable(callback)
        self._wake_if_buffered()

    def _wake_if_buffered(self) -> None:
        # One at a time, or a stream that never runs dry would gain a further turn with each of the loop's.
        if self._has_more and self._on_readable is not None and not self._wake_is_due:
            self._wake_is_due = True
            self._loop.call_soon(self._wake)

    def _wake(self) -> None:
        self._wake_is_due = False
        if self._has_more and self._on_readable is not None:
            self._on_readable()

    def watch_writable(self, callback: Callable[[], None] | None) -> None:
        self._inner.watch_writable(callback)

    def close(self) -> None:
        """Without TLS's goodbye: frames carry their lengths, so a cut cannot pass for an end."""
        self._on_readable = None
        self._inner.close()


async def connect(stream: Stream, context: ssl.SSLContext, server_hostname: str) -> Stream:
    """Raises ssl.SSLError or OSError, and then the stream is closed."""
    return await _secure(stream, context, server_hostname)


async def accept(stream: Stream, context: ssl.SSLContext) -> TlsStream:
    return await _secure(stream, context, None)


async def _secure(stream: Stream, context: ssl.SSLContext, server_hostname: str | None) -> TlsStream:
    secured = None
    try:
        candidate = TlsStream(stream, context, server_hostname)
        await candidate.shake_hands()
        secured = candidate
    finally:
        if secured is None:
            stream.close()
    return secured


def load_identity(
    context: ssl.SSLContext,
    *,
    certificate_file: str | None = None,
    key_file: str | None = None,
    certificate_pem: str | None = None,
    key_pem: str | None = None,
    password: str | None = None,
) -> None:
    """Without a key of its own, the key is among the certificates. Raises ValueError, with no secret."""
    with ExitStack() as files:
        chain = certificate_file or _as_file(certificate_pem or "", files)
        key = key_file or (_as_file(key_pem, files) if key_pem else None)
        where = " and ".join(map(repr, filter(None, (certificate_file, key_file)))) or "the PEM text"
        try:
            # With no password at all it would ask on the terminal.
            context.load_cert_chain(chain, key, password or "")
        except ssl.SSLError as error:
            if error.reason == "KEY_VALUES_MISMATCH":
                raise ValueError(f"The key in {where} is not that of the first certificate.") from None
            raise ValueError(
                f"Cannot load a certificate and its key from {where}. Both must be there as PEM, and an "
                "encrypted key needs its password."
            ) from None
        except OSError as error:
            raise ValueError(f"Cannot read {where}: {error.strerror}.") from None


def _as_file(pem: str, files: ExitStack) -> str:
    """OpenSSL reads an identity only from files."""
    import tempfile

    try:
        file = files.enter_context(tempfile.NamedTemporaryFile("w"))  # noqa: SIM115
        file.write(as_pem(pem))
        file.flush()
    except OSError as error:
        raise ValueError(
            f"PEM text is loaded through a temporary file, which cannot be written: {error.strerror}. "
            "Set TMPDIR, or give the key and its certificates as a file."
        ) from None
    return file.name


def load_trusted(context: ssl.SSLContext, *, file: str | None = None, pem: str | None = None) -> None:
    """Raises ValueError."""
    where = "the PEM text" if file is None else repr(file)
    try:
        context.load_verify_locations(file, cadata=None if pem is None else as_pem(pem) or "none")
    except ssl.SSLError:
        raise ValueError(f"There is no certificate to trust in {where}. It must hold them as PEM.") from None
    except OSError as error:
        raise ValueError(f"Cannot read {where}: {error.strerror}.") from None


def as_pem(text: str) -> str:
    """Puts back the line breaks that a properties file takes out of a long value."""
    blocks = re.findall(
        r"(-----BEGIN [A-Z ]+-----)([A-Za-z0-9+/=\s]+)(-----END [A-Z ]+-----)", text, re.ASCII
    )
    return "".join(
        f"{begin}\n{textwrap.fill(''.join(body.split()), 64)}\n{end}\n" for begin, body, end in blocks
    )


def refuse_store(kind: str, path: str, *, has_key: bool = True) -> NoReturn:
    """Raises ValueError with the command that converts a Java key store or trust store."""
    name = path.rpartition(".")[0] or path
    source, pkcs12, pem = (shlex.quote(each) for each in (path, f"{name}.p12", f"{name}.pem"))
    if kind.upper() == "PKCS12":
        steps, pkcs12 = "", source
    else:
        steps = (
            f"keytool -importkeystore -srckeystore {source} -destkeystore {pkcs12} -deststoretype PKCS12 && "
        )
    export = f"openssl pkcs12 -in {pkcs12}"
    if has_key:
        # In two steps, as the key's own certificate must come first, and keytool may put a CA's there.
        steps += f"{export} -nodes -clcerts -out {pem} && {export} -nokeys -cacerts >> {pem}"
    else:
        steps += f"{export} -nokeys -out {pem}"
    raise ValueError(
        f"Klamm reads only PEM, and {path!r} is declared as {kind}. Set its type to PEM, after converting it "
        f"if need be: {steps}"
    )
