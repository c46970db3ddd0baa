"""Where a node keeps its logs, its spilled objects and, on a head, its journal and token."""

from __future__ import annotations

import os
from contextlib import suppress

from shoal.launch import registry
from shoal.launch.options import NodeOptions
from shoal.launch.private_dirs import private_dir
from shoal.model.os_text import unescape
from shoal.model.settings import Settings
from shoal.wire.tokens import TOKEN_FILE_VARIABLE, new_token


class Folders:
    def __init__(self, options: NodeOptions) -> None:
        self._options = options
        parent = options.temp_dir or os.environ.get("TMPDIR") or "/tmp"
        self.root = private_dir(os.path.abspath(parent))
        self.session = f"{self.root}/session-{os.urandom(6).hex()}"
        self.logs = f"{self.session}/logs"
        os.makedirs(self.logs)
        # `shoal start --head` finds its journal again after a crash. `shoal stop` removes it.
        self.durable = options.started_by == "cli" or bool(options.journal_dir)
        if options.journal_dir:
            self.journal = os.path.abspath(options.journal_dir)
        elif self.durable and options.port:
            self.journal = f"{self.root}/head-{options.node_ip_address}-{options.port}"
        else:
            self.journal = f"{self.session}/journal"

    def head_token(self) -> str:
        """A made-up token is kept with the journal, so that nodes can rejoin a restarted head."""
        path = f"{self.journal}/token"
        if self._options.token or os.environ.get(TOKEN_FILE_VARIABLE) or not self.durable:
            return self._options.token or new_token()
        with suppress(FileNotFoundError), open(path) as file:
            if token := file.read().strip():
                return token
        os.makedirs(self.journal, 0o700, exist_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
            file.write(token := new_token())
            file.flush()
            os.fsync(file.fileno())
        return token

    def spill(self, settings: Settings) -> list[str]:
        if self._options.object_spilling_directory:
            return [os.path.abspath(self._options.object_spilling_directory)]
        if not settings.object_spilling_config:
            return [self.root]
        from shoal.model.json_text import read_json  # only now, to start quickly

        try:
            config = read_json(settings.object_spilling_config)
            if config["type"] != "filesystem":
                raise ValueError(f"the type {config['type']!r} is not supported")
            paths = config["params"]["directory_path"]
            return [
                os.path.abspath(path) for path in ([paths] if isinstance(paths, str) else paths)
            ]
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(
                'object_spilling_config must be {"type": "filesystem", "params": '
                f'{{"directory_path": ...}}}}: {error}'
            ) from None

    def remove(self, stopped: bool) -> None:
        """A node that failed leaves its logs, and a head its journal, for whoever looks next."""
        if stopped or self._options.started_by != "cli":
            remove_tree(self.session)
        if stopped and not self._options.address and not self._options.journal_dir:
            remove_tree(self.journal)


def remove_tree(path: str) -> None:
    if os.path.isdir(path):
        import shutil

        shutil.rmtree(path, ignore_errors=True)


def forget_dead_nodes() -> None:
    for node in registry.all_nodes():
        if not registry.is_running(node):
            if node.started_by != "cli":
                remove_tree(unescape(node.session_dir))
            registry.unregister(node)
