"""The caller's side of starting a plan on its actors, learning why it broke, and stopping it."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from time import monotonic
from typing import Any

from shoal import api
from shoal.dag import stage
from shoal.dag.plan import Actor, Party, Plan
from shoal.experimental.channel.ends import Inlet, Outlet
from shoal.experimental.channel.hub import Hub
from shoal.experimental.channel.joining import join, own_actor_id
from shoal.experimental.channel.ring import CLOSED
from shoal.experimental.channel.spec import ChannelSpec, Seat
from shoal.model.errors import ActorDiedError, RayActorError, RayChannelError, RayError
from shoal.model.ids import node_of
from shoal.model.specs import SYSTEM_GROUP
from shoal.worker.object_ref import ObjectRef

_INQUIRY_S = 3.0
STOP_PATIENCE_S = 30.0


class Deployment:
    def __init__(self, hub: Hub, plan: Plan, depth: int, buffer_bytes: int) -> None:
        self.id = os.urandom(16)
        self.is_stopped = False
        self.outlets: dict[int, Outlet] = {}
        self.inlets: dict[int, Inlet] = {}
        self._hub = hub
        self._actors = actors = list(plan.programs)
        self._death: RayActorError | None = None
        # As ordinary calls, so that the graph starts after those that were made before it.
        found = api.get([actor.__ray_call__.remote(stage.locate) for actor in actors])
        self.hubs: dict[Party, bytes] = {None: hub.id, **dict(zip(actors, found, strict=True))}
        specs = {
            number: ChannelSpec(
                os.urandom(16),
                self.hubs[value.writer],
                tuple(map(self._seat, value.readers)),
                depth,
                buffer_bytes,
                self.id,
            )
            for number, value in enumerate(plan.values)
            if value.readers
        }
        try:
            self._start(plan, specs)
        except BaseException:
            self.stop("its graph failed to start", wait=False)
            raise

    def _seat(self, reader: Party) -> Seat:
        actor_id = own_actor_id(self._hub) if reader is None else reader._actor_id.binary()
        return Seat(actor_id, node_of(self.hubs[reader]))

    def _start(self, plan: Plan, specs: dict[int, ChannelSpec]) -> None:
        written: dict[Party, list[ChannelSpec]] = {party: [] for party in self.hubs}
        for number, spec in specs.items():
            written[plan.values[number].writer].append(spec)
        self.outlets = {each: self._hub.create(specs[each])[1] for each in plan.inputs.values()}
        api.get(
            [each.__ray_call__.remote(stage.open_outlets, written[each]) for each in self._actors]
        )
        started = []
        for actor, program in plan.programs.items():
            used = [number for step in program.steps for number in (*step.reads, *step.results)]
            own = {number: specs[number] for number in used if number in specs}
            started.append(actor.__ray_call__.remote(stage.start, self.id, program, own))
        api.get(started)
        self.inlets = {number: join(self._hub, specs[number], None) for number in plan.outputs}

    def _ask_all(self, function: Callable[..., Any], *args: Any) -> dict[ObjectRef[Any], Actor]:
        calls = {
            each: each.__ray_call__.options(concurrency_group=SYSTEM_GROUP) for each in self._actors
        }
        return {call.remote(function, *args): actor for actor, call in calls.items()}

    def explain(self, error: RayChannelError) -> RayError:
        """The death of an actor, if that is why a channel has closed."""
        if self._death is None and not self.is_stopped and self._hub.node_access.is_connected:
            self._death = self._find_move(error) or self._find_death()
        return error if self._death is None else self._death.with_traceback(None)

    def _find_move(self, error: RayChannelError) -> RayActorError | None:
        for actor in self._actors:
            if stage.moved(actor._actor_id.binary()) in str(error):
                text = f"{actor} was moved off a draining node without its graph. Compile it again."
                death = ActorDiedError(text, actor._actor_id.hex())
                death.preempted = True
                return death
        return None

    def _find_death(self) -> RayActorError | None:
        asked, deadline = self._ask_all(stage.locate), monotonic() + _INQUIRY_S
        while asked and (ready := api.wait([*asked], timeout=max(deadline - monotonic(), 0))[0]):
            actor = asked.pop(ready[0])
            try:
                if api.get(ready[0]) != self.hubs[actor]:
                    text = f"{actor} died and was restarted without its graph. Compile it again."
                    return ActorDiedError(text, actor._actor_id.hex())
            except RayActorError as death:
                return death
        return None

    def abandon(self) -> None:
        """For a finalizer, which may take no lock."""
        for endpoint in self._hub.all_endpoints():
            if endpoint.spec.graph == self.id:
                self._hub.end_soon(endpoint, "its graph is no longer referenced", CLOSED)

    def stop(self, reason: str, wait: bool = True, kill_actors: bool = False) -> None:
        self.is_stopped = True
        self._hub.end_graph(self.id, CLOSED, reason)
        self.outlets, self.inlets = {}, {}
        if not self._hub.node_access.is_connected:
            return
        if kill_actors:
            for actor in self._actors:
                api.kill(actor)
        elif wait:
            self._wait_for(self._ask_all(stage.stop, self.id, reason, STOP_PATIENCE_S))
        else:
            self._ask_all(stage.stop, self.id, reason, 0)
        self._actors, self.hubs = [], {}

    def _wait_for(self, asked: dict[ObjectRef[Any], Actor]) -> None:
        # An actor that is waiting to restart has no loop, and may not answer for a long time.
        asked = {
            answer: actor
            for answer, actor in asked.items()
            if self._death is None or self._death.actor_id != actor._actor_id.hex()
        }
        ready, _ = api.wait([*asked], num_returns=len(asked), timeout=STOP_PATIENCE_S + 1)
        for answer, actor in asked.items():
            try:
                if answer in ready and api.get(answer):
                    continue
            except RayActorError:
                continue
            print(
                f"shoal: {actor} has not left its graph after {STOP_PATIENCE_S:.0f} s. It will "
                "when its method returns. teardown(kill_actors=True) does not wait.",
                file=sys.stderr,
            )
