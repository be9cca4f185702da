from klamm.ops.bench import Percentiles


def test_percentiles_go_by_nearest_rank():
    assert Percentiles.of(range(2000, 0, -1)) == Percentiles(1000e3, 1900e3, 1980e3, 1998e3, 2000e3)
    assert Percentiles.of([1]) == Percentiles(1000, 1000, 1000, 1000, 1000)
