import pytest
from click.testing import CliRunner

from shoal.cli import main


@pytest.mark.parametrize(
    ("flag", "text", "complaint"),
    [
        ("--labels", "zone=a,zone=b", "'zone' appears twice"),
        ("--labels", "zone=a,b", "'b' is not KEY=VALUE"),
        ("--resources", '{"disk": 1, "disk": 2}', "'disk' appears twice"),
    ],
)
def test_a_flag_that_would_lose_a_value_is_refused(flag, text, complaint):
    assert complaint in CliRunner().invoke(main, ["start", flag, text]).stderr
