from nodeproof.checks.injection import Slow


def test_the_slow_fault_does_five_calls_for_four():
    calls = []
    slowed = Slow().wrap(lambda: calls.append(1))
    for _ in range(8):
        slowed()
    assert len(calls) == 10
