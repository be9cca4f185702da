"""A short run on fixed seeds. `make fuzz` is the long one."""

import pytest

from tests.fuzz.harness import fuzz
from tests.fuzz.targets import TARGETS

CASES = dict.fromkeys(TARGETS, 4000) | {"recovery": 300}


@pytest.mark.parametrize("name", TARGETS)
def test_damaged_input_is_taken_or_refused_and_nothing_else(name):
    result = fuzz(TARGETS[name], 0, cases=CASES[name])
    assert not result.failure, (
        f'make fuzz ARGS="--target {name} --seed {result.failed_seed}"\n{result.failure}'
    )
    assert 0.02 < result.taken / result.cases < 0.98


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("stray_exception", "IndexError"),
        ("endless_loop", "It hung"),
        ("wild_pointer", "It crashed with SIGSEGV"),
        ("unbounded_expansion", "It ran out of memory"),
        pytest.param("unchecked_recovery", "assert is_forged or", marks=pytest.mark.uncompiled_only),
    ],
)
def test_a_planted_fault_is_found_and_its_seed_repeats_it(fault, verdict):
    # Filling the memory can take long on a virtual machine, and must not pass for a hang.
    target, seconds = f"tests.fuzz.planted:{fault}", 0.5 if fault == "endless_loop" else 60
    found = fuzz(target, 0, cases=4000, case_seconds=seconds)
    assert verdict in found.failure
    assert verdict in fuzz(target, found.failed_seed, cases=1, case_seconds=seconds).failure
