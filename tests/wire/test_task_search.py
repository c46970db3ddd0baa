import random

import pytest

from shoal.model import ids, short_ids
from shoal.model.specs import TaskSpec
from shoal.wire.task_reports import TaskRecord, choose
from shoal.wire.task_search import Search, TaskSelection, order_key

NODE = bytes(range(1, 15))
OWNER = b"\xab" * 8 + NODE
NAMES = {"FINISHED": "Finished", "FAILED": "Failed", NODE.hex(): "North"}


def record(number, name="f", seconds=1.0, error=""):
    task_id = ids.object_id_format(OWNER).pack(number, 0, OWNER)
    state, spec = "FAILED" if error else "FINISHED", TaskSpec(name, "f", b"code")
    return TaskRecord(OWNER, state, task_id, spec, 0, None, None, OWNER, 1, 2, 2 + seconds, error)


def chosen(records, limit, **search):
    slices = choose(records, TaskSelection(limit=limit, search=Search(names=NAMES, **search)))
    try:
        while True:
            next(slices)
    except StopIteration as end:
        return end.value


@pytest.mark.parametrize("seed", range(20))
def test_the_chosen_are_the_first_of_all_that_match(seed):
    rng = random.Random(seed)
    records = [
        record(number, f"Job-{rng.randrange(30)}", rng.random(), rng.choice(["", "Oops: x"]))
        for number in range(300)
    ]
    words = rng.sample(["job-1", "oops", "failed", "north", "zebra"], rng.randrange(3))
    limit, descending = rng.randrange(20), rng.random() < 0.5
    matching = [
        each
        for each in records
        if all(
            word in f"{each.spec.name} {each.error} {each.state} north".lower() for word in words
        )
    ]
    assert chosen(records, limit, words=words) == matching[: limit + 1]
    for order, key in [
        ("duration", lambda r: r.ended_at),
        ("task", lambda r: int(r.spec.name[4:])),
    ]:
        found = chosen(records, limit, words=words, order=order, descending=descending)
        assert found == sorted(matching, key=key, reverse=descending)[: limit + 1]


def test_a_task_is_found_by_its_short_id_or_its_full_one():
    records = [record(number) for number in range(1, 9)]
    for word in (short_ids.of_object(records[4].id), records[4].id.hex()):
        assert chosen(records, 10, words=[word]) == [records[4]]


def test_an_unknown_order_is_refused_with_the_known_ones():
    with pytest.raises(ValueError, match=r"'size'.*duration"):
        order_key(Search(order="size"))
