"""Topics that last for one measurement, so that a run needs no more disk than its largest round."""

import tempfile
import uuid
from contextlib import contextmanager

from tests.support.topics import TIMEOUT, admin_client, create_topic
from tests.support.waiting import wait_until

MIB = 1024 * 1024


@contextmanager
def scratch_topic(server):
    topic = create_topic(server, f"bench-{uuid.uuid4().hex[:8]}")
    yield topic
    admin = admin_client(server)
    admin.delete_topics([topic])[topic].result(TIMEOUT)
    wait_until(lambda: not any(server.data_dir.glob(f"{topic}-*")), "the topic's files to go", timeout=120)


def touch_pages(directory, size):
    """Fill this much page cache and free it again.

    On a virtual machine the first touch of a page costs more than the write, and a broker would pay for it.
    """
    block = bytes(MIB)
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        for _ in range(size // MIB):
            file.write(block)
