"""Prints docs/settings.md, from the comments and defaults in `shoal.model.settings`."""

import inspect
import re

from shoal.model import settings as limit
from shoal.model.settings import GIB, KIB, MIB, Settings
from shoal.model.yaml_text import MAX_DEPTH, MAX_VALUES


def size(size_bytes):
    units = (GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")
    return next(f"{size_bytes // unit} {name}" for unit, name in units if size_bytes % unit == 0)


INTRODUCTION = """\
# Settings

<!-- Made by tools/settings_reference.py. Change runtime/shoal/model/settings.py instead. -->

Settings belong to a cluster. They are given to its head, which hands them to every process:

```python
import shoal

shoal.init(_system_config={"infeasible_timeout_ms": 60_000})
```

`shoal start --head --system-config JSON` does the same. So does a variable `SHOAL_<name>` or
`RAY_<name>` in the head's environment, with the name in lower case. A wrong value is refused. A
name that is not below has no counterpart in Shoal, and is warned about.

| Name | Default | Meaning |
|---|---|---|"""

VARIABLES = """
## Environment variables

| Name | Meaning |
|---|---|
| `SHOAL_ADDRESS`, `RAY_ADDRESS` | The cluster that `init()` and the commands use. |
| `SHOAL_TOKEN` | The cluster's token. See [security](security.md). |
| `SHOAL_TOKEN_FILE` | A file with the token, which beats `SHOAL_TOKEN` and may change. |
| `SHOAL_ACCEPTED_TOKENS_FILE` | A file of further tokens to accept, one a line, for a rotation. |
| `SHOAL_TLS_DIR` | A folder with your own `tls.crt`, `tls.key` and `ca.crt`, which may change. |
| `SHOAL_ENCRYPTION` | With `off`, traffic between machines is plain, for a service mesh. |
| `SHOAL_DISK_LIMIT_BYTES` | A pod's ephemeral storage, which \
[its node keeps within](objects.md#how-much-is-written). |
| `SHOAL_RUNTIME_DIR` | Where this machine's nodes are listed. By default `/tmp`. |
| `SHOAL_TASK_MAX_RETRIES`, `RAY_TASK_MAX_RETRIES` | The default of `max_retries`, else 3. |
| `SHOAL_IGNORE_UNHANDLED_ERRORS`, `RAY_IGNORE_UNHANDLED_ERRORS` | \
With 1, a task's error that nothing reads is not printed. |
| `RAY_ENABLE_AUTO_CONNECT` | With 0, a call before `init()` is an error. |
| `RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES` | With 1, `CUDA_VISIBLE_DEVICES` is left alone. |
"""

LIMITS = f"""\
## Limits

These are fixed. Those of [jobs' output](jobs.md#what-is-kept), of
[a node's cache](runtime-environments.md#limits) and of [the dashboard's pages](dashboard.md#pages)
are in their own chapters.

| What | Limit | Past it |
|---|---|---|
| A name, a namespace, a resource's name, a job's id | {limit.MAX_NAME_CHARS:,} characters | \
`ValueError` at the call |
| A label's name or value | 63 characters, and 253 before a `/` | `ValueError` at the call |
| An amount of a resource | steps of 0.0001 | `ValueError` for less than one step |
| Arguments that travel in a call | {size(limit.MAX_INLINE_ARGS_BYTES)} | \
They go through the object store |
| References that are one call's own arguments | {limit.MAX_REFERENCE_ARGUMENTS:,} | \
`ValueError` at the call. Pass them in a list |
| A task's exception, serialized | {size(limit.MAX_ERROR_BYTES)} | Its large parts are left out |
| An actor's class, serialized | {size(limit.MAX_ACTOR_BYTES)} | `ValueError` at the call |
| A key or a value of `internal_kv` | {size(limit.MAX_KEY_VALUE_BYTES)} | `ValueError` at the call |
| A frame, and so one internal message | {size(limit.MAX_FRAME_BYTES)} | \
Its connection is closed, with that reason. Objects are not bound by it |
| Nesting of a value | Python's recursion limit | An error at the call |
| Nesting of an archive's folders | {limit.MAX_ARCHIVE_DEPTH} | `RuntimeEnvSetupError` |
| A document for `shoal convert` | {MAX_DEPTH} deep, {MAX_VALUES:,} values with its aliases | \
Refused |
| One upload: a folder or an archive | {size(limit.MAX_PACKAGE_BYTES)} | \
Refused, with a folder's largest parts named |
| Uploads that the head keeps | {size(limit.MAX_STORED_BYTES)}, \
{limit.MAX_STORED_PACKAGES:,} packages, and the room on its journal's disk | \
Unused ones make way, or else it is refused |
| A job's submission | {size(limit.MAX_SUBMISSION_BYTES)} | Refused, over HTTP with status 413 |
| A job's entrypoint | {size(limit.MAX_ENTRYPOINT_BYTES)} | Refused |
| Connections without the token: to the head, an agent, a worker, the dashboard | \
{limit.MAX_UNPROVEN_CONNECTIONS:,} each | The oldest is closed |
| Of those, with TLS to the dashboard | {limit.MAX_UNPROVEN_CLIENTS} | The oldest is closed |
| The same, to a port for transfers or channels | {limit.MAX_UNPROVEN_THREADS}, \
silent for {limit.HANDSHAKE_TIMEOUT_S:g} s | The oldest, or the silent one, is closed |
| The same, to the client port | {limit.MAX_UNPROVEN_CLIENTS} | The oldest is closed |
| All connections to the client port, of which a client has two | \
{limit.MAX_CLIENT_CONNECTIONS:,}, or a quarter of the limit on open files | \
New ones are closed. A client tries again for 3 s |
| One connection to the client port | \
{limit.FIRST_BYTE_S + limit.HANDSHAKE_TIMEOUT_S:g} s to greet, \
{limit.IDLE_CONNECTION_S:g} s without a call | It is closed. A client dials again by itself |
| Connections to the metrics port | {limit.MAX_METRICS_CONNECTIONS} | The oldest is closed |
| Those bounds on strangers, when the limit on open files is low | From a quarter to a sixteenth \
of that limit | As above |
| A request to the metrics port | {size(limit.MAX_METRICS_REQUEST_BYTES)} | Status 431 |
| Connections with the token | A process's limit on open files, which a node raises to 65,536 \
if it may | New ones wait |
| Dead actors that the head remembers | 10,000 | The oldest is forgotten. Those that failed \
keep half of the room |
| Dead nodes, ended jobs, removed groups | 1,000 each | The oldest is forgotten |
| A worker's log file | 64 MiB, or less under `SHOAL_DISK_LIMIT_BYTES` | It is rotated once |
| Printed output that a driver has not read | 16 MiB a node | More is only logged |"""


def main():
    print(INTRODUCTION)
    defaults = Settings()
    for comment, name in re.findall(r"# (.*)\n +(\w+):", inspect.getsource(Settings)):
        print(f"| `{name}` | `{getattr(defaults, name)!r}` | {comment} |")
    print(VARIABLES)
    print(LIMITS)


if __name__ == "__main__":
    main()
