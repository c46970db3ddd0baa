import pytest

import shoal


@pytest.mark.parametrize(
    "option", [{"placement_group_bundle_index": 0}, {"placement_group_capture_child_tasks": True}]
)
def test_an_option_of_a_group_without_the_group_is_warned_about(local, option):
    with pytest.warns(UserWarning, match=f"{next(iter(option))} has no effect"):
        shoal.get(shoal.remote(lambda: 1).options(**option).remote())
