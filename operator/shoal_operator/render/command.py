"""The node container's command, and the shell that stands above a command of the user's.

The kernel gives PID 1 only the signals that it handles. A shell that prepares the container as
PID 1 would never see the kubelet's SIGTERM, and would go on to start a node in a pod that is
ending. So the first process is a shell of ours that handles it, and the user's command its child.
"""

from __future__ import annotations

import re
from posixpath import basename

from shoal_operator.spec.fields import Json

START_COMMAND = "SHOAL_START_COMMAND"

_SHELLS = ("sh", "ash", "bash", "dash", "ksh", "zsh")
_TRAPS_SIGTERM = re.compile(r"\btrap\b.*TERM\b")
# The signal goes to the process group that this shell leads, as a node may be the child of a
# script. Workers have groups of their own. The group is written as 0, since -1 means every process.
# The node's drain is waited for: it is named `shoal` while it starts, and then `shoal-agent`.
# `${$}`, as the kubelet makes `$` of `$$`.
_SUPERVISOR = """\
stop() {
  trap '' TERM
  if grep -qs ") . [0-9]* ${$} " /proc/self/stat; then kill -TERM 0; else kill -TERM $!; fi
  wait $!
  status=$?
  while grep -Eqs "[(]shoal(-agent)?[)] [^Z] [0-9]* ${$} " /proc/[0-9]*/stat; do sleep 0.2; done
  exit $status
}
trap 'exit 143' TERM
"$@" &
trap stop TERM
wait $!
"""
_SUPERVISED = ["/bin/sh", "-c", _SUPERVISOR, "init"]
# A pod that is deleted while its image is pulled gets its one SIGTERM before Python has started.
# This hook holds it back, for up to 10 s, until bit 15 of PID 1's caught signals is set.
_AWAIT_HANDLER = """\
until grep -q '^SigCgt:.*[4-7cdef]...$' /proc/1/status || [ $((tries += 1)) -gt 200 ]; do
  sleep 0.05
done
"""


def set_command(pod: Json, start: list[str]) -> None:
    container = pod["containers"][0]
    command, args = container.get("command", []), container.get("args", [])
    written = " ".join(command + args)
    if not written:
        container.pop("args", None)
        container["command"] = start
        hooks = container.get("lifecycle", {})
        if isinstance(hooks, dict) and not (pod.get("hostPID") or pod.get("shareProcessNamespace")):
            hook = {"exec": {"command": ["/bin/sh", "-c", _AWAIT_HANDLER]}}
            container["lifecycle"] = {"preStop": hook} | hooks
    elif START_COMMAND not in written and "shoal start" not in written:
        # As in KubeRay, any other command prepares the container and the node starts after it.
        setup = command + args if command else ["/bin/sh", "-c", written]
        then_start = ["/bin/sh", "-fc", f'"$@" && exec ${START_COMMAND}', "setup"]
        container.pop("args", None)
        container["command"] = [*_SUPERVISED, *then_start, *setup]
    elif _TRAPS_SIGTERM.search(written):
        return  # it has its own idea of how to end
    elif basename((command or args)[0]) in _SHELLS or (command and command[0].endswith(".sh")):
        key = "command" if command else "args"  # so that the image's entrypoint still runs
        container[key] = [*_SUPERVISED, *container[key]]
