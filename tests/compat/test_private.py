import shoal
from shoal.compat.private import state
from shoal.compat.private.addresses import build_address, parse_address
from shoal.compat.private.tracebacks import format_error_message
from steering import eventually


def test_addresses_of_both_families_go_there_and_back():
    assert [build_address("::1", 3), build_address("head", "3")] == ["[::1]:3", "head:3"]
    assert [parse_address("[::1]:3"), parse_address("head")] == [("::1", "3"), None]


def test_a_task_s_traceback_loses_its_first_frame():
    text = "Traceback\n a\n b\n c\n d\nE"
    assert format_error_message(text) == text
    assert format_error_message(text, task_exception=True) == "Traceback\n c\n d\nE"


def test_resources_are_given_for_each_node(local):
    here = shoal.get_runtime_context().get_node_id()
    group = shoal.util.placement_group([{"CPU": 3}])
    eventually(lambda: state.available_resources_per_node()[here]["CPU"] == 1)
    assert state.total_resources_per_node() == {here: shoal.cluster_resources()}
    shoal.util.remove_placement_group(group)
