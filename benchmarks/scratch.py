"""Topics that last for one measurement, so that a run needs no more disk than its largest round."""

import tempfile
import uuid
from contextlib import contextmanager

from tests.support.topics import TIMEOUT, admin_client, create_topic
from tests.support.waiting import wait_until

MIB = 1024 * 1024
MOST_TOUCHED_BYTES = 4096 * MIB


@contextmanager
def scratch_topic(server, partitions=1, config=None, *, replicas=None, others=()):
    """With `replicas`, it has one partition on those nodes, whose servers are `server` and `others`."""
    topic = f"bench-{uuid.uuid4().hex[:8]}"
    create_topic(server, topic, partitions, config, replicas=replicas)
    yield topic
    admin = admin_client(server)
    admin.delete_topics([topic])[topic].result(TIMEOUT)
    for directory in (each.data_dir for each in (server, *others)):
        wait_until(lambda d=directory: not any(d.glob(f"{topic}-*")), "the topic's files to go", timeout=120)


def touch_pages(directory, size):
    """Fill this much page cache and free it again.

    On a virtual machine the first touch of a page costs more than the write, and a broker would pay for it.
    """
    block = bytes(MIB)
    with tempfile.TemporaryFile(dir=directory, buffering=0) as file:
        for _ in range(min(size, MOST_TOUCHED_BYTES) // MIB):
            file.write(block)
