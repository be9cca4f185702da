"""Who is closed when connections hold too much together."""

from klamm.net.budget import Budget


class Holder:
    def __init__(self, budget, count):
        self.budget, self.error = budget, None
        budget.hold(self, count, has_advanced=False)

    def close(self, error=None):
        self.error = error
        self.budget.hold(self, 0, has_advanced=False)


def test_one_that_could_never_fit_takes_no_other_with_it():
    budget = Budget(100)
    holders = [Holder(budget, count) for count in (30, 30, 101)]
    assert [holder.error is None for holder in holders] == [True, True, False]
    assert "queued.max.request.bytes" in str(holders[-1].error)
    assert budget.used_bytes == 60
