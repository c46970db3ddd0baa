"""The connection that this process has to a cluster, if any."""

from __future__ import annotations

TYPE_CHECKING = False  # `typing` is slow to import, and this is loaded first of all

if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Protocol

    from shoal.model.resources import Demand
    from shoal.model.specs import ActorSpec, Scope
    from shoal.worker.backend import Backend, Submit

    class Tracer(Protocol):
        def submitting(
            self, submit: Submit, name: str, actor_id: bytes | None = None
        ) -> Submit: ...
        def run(
            self, backend: Backend, headers: dict[str, str], call: Callable[[], Any]
        ) -> Any: ...

        @property
        def flush(self) -> Callable[[float], bool]: ...


class Session:
    __slots__ = (
        "backend",
        "scope",
        "after_init",
        "check_grouped",
        "adapt_actor",
        "prepare_asyncio",
        "keeps_found",
        "tracing",
    )

    def __init__(self) -> None:
        self.backend: Backend | None = None
        # A new object for each connection, so that what was bound to an old one is bound again.
        self.scope: Scope | None = None
        self.after_init: list[Callable[[], object]] = []  # each `init` calls these at its end
        # Sees each function or class that is to run in a placement group, and may raise.
        self.check_grouped: Callable[[object, Demand], None] | None = None
        # Adds what a library cannot say of its own actors.
        self.adapt_actor: Callable[[type, ActorSpec], ActorSpec] = lambda _, spec: spec
        # Runs in an async actor before its event loop is made.
        self.prepare_asyncio: Callable[[], object] = lambda: None
        # Whether `get_actor` may give this name's last handle again, until it hears of a death.
        self.keeps_found: Callable[[str], bool] = lambda _: False
        self.tracing: Tracer | None = None


session = Session()
