import pytest
from click.testing import CliRunner

import shoal
from shoal.cli import main
from shoal.util import state


@pytest.mark.parametrize(
    ("resource", "field", "value", "text"),
    [
        ("tasks", "state", "FAIL", "no such state as 'FAIL'.*FINISHED, FAILED"),
        ("tasks", "state", None, "no such state"),
        ("tasks", "type", "actor", "ACTOR_TASK"),
        ("tasks", "error_type", "ValueError", "TASK_EXECUTION_EXCEPTION"),
        ("tasks", "worker_pid", "me", "whole number"),
        ("actors", "state", "RUNNING", "ALIVE"),
        ("actors", "is_detached", "yes", "true or false"),
        ("objects", "reference_type", "local", "LOCAL_REFERENCE"),
        ("objects", "task_status", "done", "FINISHED"),
        ("nodes", "state", "up", "ALIVE, DEAD"),
        ("placement_groups", "state", "READY", "CREATED"),
        ("placement_groups", "strategy", "STRICT", "STRICT_PACK"),
        ("workers", "worker_type", "actor", "DRIVER, WORKER"),
        ("workers", "exit_type", "crash", "SYSTEM_ERROR"),
        ("jobs", "status", "FINISHED", "SUCCEEDED"),
        ("jobs", "type", "client", "SUBMISSION"),
    ],
)
@pytest.mark.parametrize("predicate", ["=", "!="])
def test_a_value_that_no_row_can_have_is_refused(local, resource, field, predicate, value, text):
    with pytest.raises(ValueError, match=text):
        getattr(state, f"list_{resource}")(filters=[(field, predicate, value)])


def test_values_are_read_as_people_write_them(local):
    for value in (True, "TRUE", 1):
        assert len(state.list_nodes(filters=[("is_head_node", "=", value)])) == 1
    shoal.get(shoal.remote(lambda: None).remote())
    assert state.list_tasks(filters=[("error_type", "=", None), ("state", "=", "finished")])


def test_a_state_that_only_ray_has_gets_a_warning(local):
    with pytest.warns(UserWarning, match="nothing has the state RUNNING_IN_RAY_GET"):
        assert state.list_tasks(filters=[("state", "=", "RUNNING_IN_RAY_GET")]) == []


@pytest.mark.parametrize("command", ["list", "summary"])
def test_the_command_line_names_the_states_that_there_are(local, command):
    result = CliRunner().invoke(main, [command, "tasks", "-f", "state=FAIL"])
    assert result.exit_code and "no such state" in result.output and "FAILED" in result.output
