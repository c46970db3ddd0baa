from programs import run_script

PROGRAM = """
    import shoal

    def fail(*_):
        raise KeyError("the cause")

    def task(name, **options):
        return shoal.remote(name=name, **options)(fail)

    def settle():
        shoal.get(shoal.put(bytes(10**6)))  # dropped references are swept before a store's write

    shoal.init("local", num_cpus=1, include_dashboard=False)
    for _ in range(3):
        shoal.wait([task("ignored").remote()])
    shoal.wait([task("follower").remote(task("ignored_with_its_follower").remote())])
    for ref in (
        task("read").remote(),
        task("one_of_two_read", num_returns=2).remote()[1],
        task("follower").remote(task("read_through_its_follower").remote()),
        shoal.remote(lambda refs: shoal.get(refs)).remote([task("read_by_a_borrower").remote()]),
    ):
        settle()
        try:
            shoal.get(ref)
        except KeyError:
            pass
    del ref
    settle()
"""


def reported(errors):
    return [line.split()[3] for line in errors.splitlines() if "Unhandled error" in line]


def test_only_errors_that_no_one_read_are_reported_and_once_for_each_function(tmp_path):
    _, errors = run_script(tmp_path, PROGRAM)
    assert sorted(reported(errors)) == ["ignored", "ignored_with_its_follower"]
    assert "KeyError: 'the cause'" in errors


def test_the_report_can_be_turned_off(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_IGNORE_UNHANDLED_ERRORS", "1")
    assert reported(run_script(tmp_path, PROGRAM)[1]) == []
