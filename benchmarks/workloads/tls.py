"""The produce and fetch workloads, over TLS."""

from functools import partial

from benchmarks.rounds import Figure, Workload
from benchmarks.workloads import fetch, produce

BATCHES = Workload(
    [Figure("Produce 16 KiB batches over TLS", "requests/s", "µs/request")],
    "One connection writes to one partition, over TLS 1.3 with AES-256-GCM. The generator encrypts on the "
    "same cores.",
    partial(produce.session, produce.Load(produce.MEDIUM, tls=True)),
)

FETCH = Workload(
    [Figure("Fetch over TLS", "MB/s", "ms/GB")],
    "As from the page cache. Neither broker can use `sendfile` here.",
    partial(fetch.broker_session, tls=True),
)
