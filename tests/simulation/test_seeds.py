"""The quick set of seeds, and the promise that a seed repeats."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.simulation import __main__ as command
from tests.simulation import planted
from tests.simulation.run import simulate

REPEATED_SEED = 5


@pytest.mark.parametrize("seed", range(2, 32))
def test_the_cluster_keeps_its_promises(seed):
    outcome = simulate(seed)
    assert outcome.violation is None, command.describe(outcome)
    assert outcome.counts["records acknowledged"] > 0


def test_a_seed_repeats_in_any_process_and_under_any_hash_seed():
    digest = simulate(REPEATED_SEED).digest
    assert simulate(REPEATED_SEED + 1).digest != digest
    assert simulate(REPEATED_SEED).digest == digest
    for hash_seed in ("1", "2"):
        printed = subprocess.run(
            [sys.executable, "-m", "tests.simulation", "--seed", str(REPEATED_SEED)],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        assert printed.endswith(f"Digest {digest}\n")


def test_a_failure_prints_its_trace_and_the_command_that_repeats_it(monkeypatch, capsys):
    planted.request_that_fails(monkeypatch)
    assert not command.main(["--seed", "7"])
    printed = capsys.readouterr().out
    assert "broker-1  is ready" in printed
    assert "ZeroDivisionError" in printed
    assert 'make simulate ARGS="--seed 7"' in printed


def test_a_search_that_never_met_some_fault_fails(capsys):
    assert not command.main(["--minutes", "0", "--seed", "3", "--jobs", "1"])
    printed = capsys.readouterr().out
    assert "Ran 1 seeds, 3 to 3: 0 failed." in printed
    assert "Never happened" in printed

    everything = Counter(event for events in command.EXPECTED.values() for event in events)
    assert command.report(everything)[1] == []
    assert command.report(everything - Counter(["truncation"]))[1] == ["truncation"]
