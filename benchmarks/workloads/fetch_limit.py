"""How near a fetch comes to what the kernel can do."""

import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager

from benchmarks import bare_sendfile, load, wire
from benchmarks.contenders import Contender, Klamm
from benchmarks.workloads import fetch
from tests.support.process import LOOPBACK

BATCHES_PER_FETCH = load.FETCH_BYTES // len(fetch.BATCH)
CHUNK_BYTES = BATCHES_PER_FETCH * len(fetch.BATCH)


class BareSendfile(Contender):
    has_jit = False

    def __init__(self, directory):
        super().__init__(directory)
        self.name = "bare `sendfile`"

    def describe(self):
        return "`benchmarks/bare_sendfile.py`"


@contextmanager
def bare_session(contender, seconds):
    with (
        tempfile.TemporaryFile(dir=contender.directory, buffering=0) as file,
        socket.create_server((LOOPBACK, 0)) as listener,
    ):
        # A write for each batch, as in a log, since that decides how the kernel holds the pages.
        for _ in range(fetch.LOG_BYTES // CHUNK_BYTES * BATCHES_PER_FETCH):
            file.write(fetch.BATCH)
        descriptors = [listener.fileno(), file.fileno()]
        command = [sys.executable, "-I", bare_sendfile.__file__, *map(str, descriptors), str(CHUNK_BYTES)]
        header = bare_sendfile.HEADER
        exchanges = [(b"next", header, len(header) + CHUNK_BYTES, CHUNK_BYTES)]
        with subprocess.Popen(command, pass_fds=descriptors) as server:
            try:
                yield lambda: fetch.measure(
                    server, wire.Connection(server, listener.getsockname()), exchanges, seconds
                )
            finally:
                server.kill()


def session(contender, seconds):
    return (bare_session if isinstance(contender, BareSendfile) else fetch.session)(contender, seconds)


BESIDE_BARE_SENDFILE = fetch.FROM_PAGE_CACHE._replace(
    title="Fetch, beside the limit",
    method="The same, beside a server that parses nothing and only calls `sendfile`.",
    session=session,
    target=None,
    contenders=lambda directory: (Klamm(directory), BareSendfile(directory)),
)
