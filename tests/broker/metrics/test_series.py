import asyncio

from prometheus_client.parser import text_string_to_metric_families

from klamm.broker.metrics.series import SERIES_PER_SLICE, Durations, Family, render


def parsed(family):
    (found,) = text_string_to_metric_families(asyncio.run(render([family])).decode())
    return found.samples


def test_a_family_that_is_written_in_slices_reads_as_one():
    counts = {(str(n),): n for n in range(2 * SERIES_PER_SLICE + 1)}
    samples = parsed(Family("counter", "things", "Two\nlines.", ("n",), counts))
    assert {(sample.labels["n"],): sample.value for sample in samples} == counts


def test_a_bucket_counts_all_up_to_and_including_its_bound():
    durations = Durations()
    for seconds in (0.25, 0.5, 100):
        durations.add(seconds)
    samples = parsed(Family("histogram", "wait_seconds", "", (), {(): durations}))
    found = {sample.labels.get("le", sample.name): sample.value for sample in samples}
    assert [found[key] for key in ("0.1", "0.25", "1.0", "60.0", "+Inf")] == [0, 1, 2, 2, 3]
    assert (found["wait_seconds_count"], found["wait_seconds_sum"]) == (3, 100.75)
