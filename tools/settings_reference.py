"""Prints docs/settings.md, from the comments and defaults in `shoal.model.settings`."""

import inspect
import re

from shoal.model.settings import Settings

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
| `SHOAL_TLS_DIR` | A folder with `tls.crt`, `tls.key` and `ca.crt`. It turns TLS on. |
| `SHOAL_RUNTIME_DIR` | Where this machine's nodes are listed. By default `/tmp`. |
| `SHOAL_TASK_MAX_RETRIES`, `RAY_TASK_MAX_RETRIES` | The default of `max_retries`, else 3. |
| `RAY_ENABLE_AUTO_CONNECT` | With 0, a call before `init()` is an error. |
| `RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES` | With 1, `CUDA_VISIBLE_DEVICES` is left alone. |

## Fixed limits

| What | Limit | Past it |
|---|---|---|
| A name, a namespace, a resource's name | 4,096 characters | `ValueError` at the call |
| An amount of a resource | steps of 0.0001 | `ValueError` for less than one step |
| Arguments that travel in a call | 100 KiB | They go through the object store |
| An actor's class, serialized | 256 MiB | `ValueError` at the call |
| One internal message | 1 GiB | Its connection is closed, with that reason |
| Connections to a process that have not proved the token | 1,024 | The oldest is closed |
| Dead actors that the head remembers | 10,000 | The oldest is forgotten |
| Dead nodes, ended jobs, removed groups | 1,000 each | The oldest is forgotten |
| A worker's log file | 64 MiB | It is rotated once |
| Printed output that a driver has not read | 16 MiB a node | More is only logged |"""


def main():
    print(INTRODUCTION)
    defaults = Settings()
    for comment, name in re.findall(r"# (.*)\n +(\w+):", inspect.getsource(Settings)):
        print(f"| `{name}` | `{getattr(defaults, name)!r}` | {comment} |")
    print(VARIABLES)


if __name__ == "__main__":
    main()
