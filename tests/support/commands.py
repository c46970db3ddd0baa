"""Running the `shoal` command in this process."""

import json

from click.testing import CliRunner

from shoal.cli import main


def run(*arguments, status=0, typed=None):
    result = CliRunner().invoke(main, arguments, typed, catch_exceptions=False, color=True)
    assert result.exit_code == status, result.output
    return result.output


def run_json(*arguments):
    result = CliRunner().invoke(main, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)
