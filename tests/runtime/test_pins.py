from tileflow.runtime.pins import rebalance


def dealt(before, **threads):
    pins = rebalance(dict(enumerate(before)), threads)
    return "".join(pins[tile] for tile in range(len(before)))


def test_neighbours_are_dealt_together_in_proportion_to_threads():
    assert dealt("........", a=1, b=3) == "aabbbbbb"


def test_only_what_must_move_does():
    assert dealt("bbbccc", a=1, b=1, c=1) == "bbacca"
    assert dealt("aabbcc", a=1, c=1) == "aaaccc"
    assert dealt("abab", a=2, b=2) == "abab"
