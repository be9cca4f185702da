"""The produce and fetch workloads, over TLS."""

from functools import partial

from benchmarks.workloads import fetch, produce

BATCHES = produce.BATCHES._replace(
    title="Produce, 16 KiB batches, over TLS",
    method="As without it, over TLS 1.3 with AES-256-GCM. The generator encrypts on the same cores.",
    session=partial(produce.BATCHES.session, tls=True),
    target=None,
    group="TLS",
)

FETCH = fetch.FROM_PAGE_CACHE._replace(
    title="Fetch over TLS",
    method="As from the page cache. Neither broker can use `sendfile` here.",
    session=partial(fetch.session, tls=True),
    target=None,
    group="TLS",
)
