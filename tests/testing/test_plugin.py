"""The fixtures, in pytest runs of their own."""

import os

import pytest


@pytest.fixture
def run(pytester, monkeypatch, tmp_path):
    """Runs a test file, and checks that no broker's directory is left."""
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # The same plugins, whether or not Klamm is installed. tests/packaging checks that it registers itself.
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")

    def run(source, *arguments):
        pytester.makepyfile(source)
        result = pytester.runpytest_subprocess("-p", "klamm.testing.plugin", *arguments)
        assert [name for name in os.listdir(tmp_path) if name.startswith("klamm-")] == []
        return result

    return run


def test_a_run_that_uses_no_fixture_loads_no_broker(run):
    source = """
    import sys

    def test_first(tmp_path):
        pass

    def test_imports():
        loaded = {name for name in sys.modules if name.startswith(("klamm", "uvloop", "msgspec"))}
        assert loaded == {"klamm", "klamm.testing", "klamm.testing.plugin"}
    """
    run(source).assert_outcomes(passed=2)


def test_fixtures_take_settings_and_leave_nothing_behind(run):
    source = """
    import os, threading
    import pytest
    import klamm

    @pytest.fixture
    def klamm_config():
        return {"num.partitions": 4}

    @pytest.fixture(scope="module", autouse=True)
    def leftovers():
        before = threading.enumerate(), os.listdir("/dev/fd")
        yield
        assert (threading.enumerate(), os.listdir("/dev/fd")) == before

    def test_broker(klamm_broker):
        klamm_broker.create_topic("orders")
        assert klamm_broker.leader("orders", 3) == 1

    def test_cluster(klamm_cluster):
        klamm_cluster.create_topic("orders")
        assert {klamm_cluster.leader("orders", index) for index in range(4)} == {1, 2, 3}

    def test_closing_early(klamm_broker):
        klamm_broker.close()
    """
    run(source, "-W", "error").assert_outcomes(passed=3)


def test_a_fault_that_never_fired_fails_its_test_and_no_other(run):
    source = """
    import klamm

    def test_unfired(klamm_session_broker):
        klamm_session_broker.fail_next("Metadata", error="TOPIC_AUTHORIZATION_FAILED")

    def test_next(klamm_session_broker, klamm_topic):
        with klamm.Admin(klamm_session_broker.bootstrap_servers) as admin:
            klamm_session_broker.drop_next_response("ListOffsets")
            assert admin.list_offsets([(klamm_topic, 0)]) == {(klamm_topic, 0): 0}

    def test_unfired_when_asked_for_late(request):
        request.getfixturevalue("klamm_broker").delay("Fetch", seconds=1)

    def test_withdrawn(klamm_broker):
        klamm_broker.delay("Fetch", seconds=1)
        klamm_broker.clear_faults()
    """
    result = run(source)
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["No request met fail_next('Metadata', error=*", "No request met delay(*"])


def test_each_xdist_worker_has_its_own_broker_and_each_test_its_own_topic(run, pytester):
    source = """
    import pathlib
    import pytest

    @pytest.mark.parametrize("name", ["a b", "ü/ö", "x" * 300, ""])
    def test_topic(klamm_session_broker, klamm_topic, worker_id, name):
        assert klamm_session_broker.records(klamm_topic) == []
        pathlib.Path(f"{klamm_topic}.seen").write_text(klamm_session_broker.bootstrap_servers)
    """
    run(source, "-p", "xdist.plugin", "-n", "2").assert_outcomes(passed=4)
    seen = [path.read_text() for path in pytester.path.glob("*.seen")]
    assert (len(seen), len(set(seen))) == (4, 2)
