from shoal.model.settings import MIB
from shoal.node.memory_usage import Footprint
from shoal.node.memory_victims import Tally, choose_victim, is_crowded_out, users_of
from shoal.node.process_table import Process
from shoal.wire.messages.guard import Rank, Standing, User


def node(*rows):
    """Each row is a rank, a size and a growth in MiB. Later rows are newer. Pids count from 0."""
    users = [User(pid, "", 0, row[1] * MIB, row[2] * MIB) for pid, row in enumerate(rows)]
    return users, {pid: Standing(row[0], pid) for pid, row in enumerate(rows)}


def victim(*rows, dangerous=False):
    chosen = choose_victim(*node(*rows), dangerous)
    return None if chosen is None else chosen.pid


def test_the_newest_task_that_can_be_retried_goes_first():
    task = Rank.RETRIABLE_TASK, 500, 500
    assert victim(task, task, (Rank.TASK, 500, 500), (Rank.RESTARTABLE_ACTOR, 900, 900)) == 1
    assert victim((Rank.IDLE, 40, 0), task) == 0


def test_bystanders_outlive_what_grows():
    assert victim((Rank.RETRIABLE_TASK, 900, 900), (Rank.RETRIABLE_TASK, 50, 50)) == 0
    entrypoint = Rank.ACTOR, 900, 900
    assert victim((Rank.RESTARTABLE_ACTOR, 1000, 0), (Rank.TASK, 50, 50), entrypoint) == 2
    slow_leak = Rank.ACTOR, 1700, 10
    assert victim(slow_leak, (Rank.RESTARTABLE_ACTOR, 100, 0)) == 0


def test_what_is_no_worker_or_is_small_is_killed_only_if_the_node_is_in_danger():
    rows = (Rank.ACTOR, 100, 0), (Rank.OTHER, 900, 900)
    assert (victim(*rows), victim(*rows, dangerous=True)) == (None, 1)
    rows = (Rank.ACTOR, 20, 0), (Rank.TASK, 20, 10)
    assert (victim(*rows), victim(*rows, dangerous=True)) == (None, 1)
    assert victim((Rank.RESTARTABLE_ACTOR, 100, 0), (Rank.TASK, 20, 10), dangerous=True) == 1


def test_a_client_s_session_goes_only_if_it_is_the_largest_and_the_node_is_in_danger():
    assert victim((Rank.ACTOR, 900, 0), (Rank.SESSION, 100, 50), dangerous=True) == 0
    assert victim((Rank.ACTOR, 900, 0), (Rank.SESSION, 100, 50)) == 0
    rows = (Rank.SESSION, 900, 800), (Rank.ACTOR, 100, 0)
    assert (victim(*rows), victim(*rows, dangerous=True)) == (None, 0)


def test_a_task_that_made_way_for_a_growing_actor_is_not_to_blame():
    for growth, crowded in ((900, True), (0, False)):
        users, workers = node((Rank.RETRIABLE_TASK, 100, 100), (Rank.ACTOR, 900, growth))
        assert is_crowded_out(users[0], users, workers) == crowded


def test_new_files_in_memory_count_against_who_wrote():
    families = {pid: [Process(pid, "", "R", 1, 0)] for pid in (7, 8)}
    before = Tally(families, {7: Footprint(10, 5000), 8: Footprint(10, 0)}, 0)
    now = Tally(families, {7: Footprint(10, 5000), 8: Footprint(10, 900)}, 600)
    assert [(user.pid, user.size_bytes) for user in users_of(now, before)] == [(8, 610), (7, 10)]
