"""The `shoal` command."""

from __future__ import annotations

import importlib

import click

from shoal.model.version import VERSION

# Each command's module and its name there. A module is imported only when it is needed.
_COMMANDS = {
    "connect": "connect:command",
    "convert": "convert:command",
    "debug": "debug:command",
    "drain": "drain:command",
    "end": "end:command",
    "explain": "explain:command",
    "get": "state:get_command",
    "history": "history:command",
    "job": "job:command",
    "list": "state:list_command",
    "logs": "logs:command",
    "memory": "memory:command",
    "profile": "stack:profile_command",
    "run": "run:command",
    "session": "session:command",
    "stack": "stack:stack_command",
    "summary": "state:summary_command",
    "start": "start:command",
    "status": "status:command",
    "stop": "stop:command",
    "time": "time_use:command",
    "timeline": "timeline:command",
    "token": "token:command",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, _, name = _COMMANDS[cmd_name].partition(":")
        command: click.Command = getattr(importlib.import_module(f"shoal.cli.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (OSError, ValueError, TypeError) as error:  # these say what is wrong by themselves
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, prog_name="shoal")
def main() -> None:
    """Start Shoal clusters, run programs on them and look inside."""
