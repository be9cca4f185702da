"""Options and fixtures for every suite. docs/development.md describes them."""

import itertools
import re
import uuid
from contextlib import ExitStack

import hypothesis
import pytest

from klamm.protocol.codec import COMPILED
from tests.support.kafka import KafkaServer
from tests.support.secured import certificates, secured_kafka, secured_klamm  # noqa: F401
from tests.support.server import KlammServer

SLOWEST_SUITES = ("chaos", "interop", "packaging", "simulation")

hypothesis.settings.register_profile(
    "repeatable", derandomize=True, deadline=None, suppress_health_check=[hypothesis.HealthCheck.too_slow]
)
hypothesis.settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")
    parser.addoption(
        "--broker",
        choices=["klamm", "kafka"],
        default="klamm",
        help="what `broker` and `new_broker` run; kafka shows whether a test itself is right",
    )


def pytest_collection_modifyitems(config, items):
    # Files that take minutes go first, or one worker would be left with them at the end.
    items.sort(key=lambda each: each.path.parent.name not in SLOWEST_SUITES)
    if COMPILED:
        config.hook.pytest_deselected(
            items=[each for each in items if each.get_closest_marker("uncompiled_only")]
        )
        items[:] = [each for each in items if not each.get_closest_marker("uncompiled_only")]


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report(collector):
    return fail_if_skipped((yield), collector.config)


def fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips") and not hasattr(report, "wasxfail"):
        _path, _line, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason} (a failure because of --no-skips)"
    return report


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    """One Apache Kafka for the whole pytest process."""
    # It looks for overdue transactions every 10 s, which a test would have to wait for.
    config = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 500}
    with KafkaServer(tmp_path_factory.mktemp("kafka"), config) as server:
        yield server


@pytest.fixture(scope="session")
def broker(request, tmp_path_factory):
    """One Klamm for the whole pytest process. Leave its settings, and other tests' topics, alone."""
    if request.config.getoption("--broker") == "kafka":
        yield request.getfixturevalue("kafka")
    else:
        with KlammServer(tmp_path_factory.mktemp("klamm")) as server:
            yield server


@pytest.fixture(autouse=True)
def _blame_the_test_that_made_the_shared_broker_log_a_traceback(request):
    server = request.getfixturevalue("broker") if "broker" in request.fixturenames else None
    yield
    if isinstance(server, KlammServer):
        server.check_log()


@pytest.fixture
def new_broker(request, tmp_path):
    """`new_broker(*args, config={...})` starts a Klamm of the test's own, in a new directory."""
    server_class = KafkaServer if request.config.getoption("--broker") == "kafka" else KlammServer
    numbers = itertools.count(1)
    with ExitStack() as stack:

        def start(*args, data_dir=None, **options):
            data_dir = data_dir or tmp_path / f"klamm-{next(numbers)}"
            return stack.enter_context(server_class(data_dir, *args, **options))

        yield start


@pytest.fixture
def topic_name(request):
    """A name that no other test uses. It serves as a group id too."""
    words = re.sub(r"[^A-Za-z0-9]+", "-", request.node.name.removeprefix("test_"))
    return f"{words[:40]}-{uuid.uuid4().hex[:8]}"
