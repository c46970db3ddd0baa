"""What a driver prints for its job: its workers' output, their progress bars, and notices."""

from __future__ import annotations

import sys

from shoal.wire.host import Link
from shoal.wire.messages.calls import Progress
from shoal.wire.messages.processes import FlushOutput, Notice, Output
from shoal.wire.routing import handles
from shoal.worker.printing import write_safely
from shoal.worker.progress_bars import bars


class DriverOutput:
    def __init__(self, quiet: bool) -> None:
        self.is_flushed = False
        self._quiet = quiet

    def say(self, text: str) -> None:
        if not self._quiet:
            write_safely(sys.stderr, f"shoal: {text}\n")

    def flush(self, agent: Link) -> None:
        """With the lock. `is_flushed` comes true once all that workers have printed is here."""
        self.is_flushed = False
        agent.send(FlushOutput())

    @handles(FlushOutput)
    def on_flushed(self, _link: Link, _message: FlushOutput) -> None:
        self.is_flushed = True

    @handles(Output)
    def on_output(self, _link: Link, output: Output) -> None:
        lines = output.text.decode(errors="replace").removesuffix("\n").split("\n")
        prefix = output.label and f"({output.label}) "
        text = "".join(f"{prefix}{line}\n" for line in lines)
        with bars.hidden():
            write_safely(sys.stderr if output.is_stderr else sys.stdout, text)

    @handles(Progress)
    def on_progress(self, link: Link, progress: Progress) -> None:
        bars.show(link, progress)

    @handles(Notice)
    def on_notice(self, _link: Link, notice: Notice) -> None:
        self.say(notice.text)

    def on_link_closed(self, link: Link, _reason: str) -> None:
        bars.forget(link)
