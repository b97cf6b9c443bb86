from nodeproof.suite.registry import all_checks


def test_a_check_that_runs_only_by_name_says_why():
    for check in all_checks().values():
        assert bool(check.why_by_name) == (check.level is None), check.name
