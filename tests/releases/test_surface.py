"""A program written against a release keeps working: all that `surface.txt` lists is still there."""

import pytest

from tests.releases.surface import breaches, listed_lines, present_lines


@pytest.fixture(scope="module")
def present(tmp_path_factory):
    return present_lines(tmp_path_factory.mktemp("surface"))


def test_nothing_that_was_promised_is_gone_or_changed(present):
    broken = breaches(listed_lines(), present)
    assert not broken, "\n".join(["Keep the old form working beside the new one.", *broken])


def test_everything_public_is_listed(present):
    new = sorted(set(present) - set(listed_lines()))
    advice = "If this is meant to be public for good, run `python -m tests.releases.surface` to list it."
    assert not new, "\n".join([advice, *new])


@pytest.mark.parametrize(
    ("promised", "now"),
    [
        ("f(a)", "f(a, b=1, *, c=2)"),
        ("f(a)", "f(a=1)"),
        ("f(a, *, b=1)", "f(a, b=1)"),
        ("f(*, a=1, b=2)", "f(*, b=2, a=1)"),
        ("f flags: -a -c", "f flags: -a -b -c"),
        ("f", "f: Base"),
    ],
)
def test_an_addition_breaks_nothing(promised, now):
    assert breaches([promised], [now]) == []


@pytest.mark.parametrize(
    ("promised", "now"),
    [
        ("f(a)", "g(a)"),
        ("f(a)", "f"),
        ("f(a)", "f(b)"),
        ("f(a)", "f(a, b)"),
        ("f(a)", "f(a, *, b)"),
        ("f(a)", "f(a, /)"),
        ("f(a)", "f awaited(a)"),
        ("f(a, b)", "f(b, a)"),
        ("f(a=1)", "f(a)"),
        ("f(a=None)", "f(a=2)"),
        ("f(a=1)", "f(*, a=1)"),
        ("f(*, a=1)", "f()"),
        ("f(**options)", "f()"),
        ("f flags: -a -b=", "f flags: -a -b"),
        ("f ARGUMENT", "f ARGUMENT --to"),
    ],
)
def test_a_change_that_a_program_could_notice_is_a_breach(promised, now):
    assert len(breaches([promised], [now])) == 1
