"""Values for the `scheduling_strategy` option, besides "DEFAULT" and "SPREAD"."""

from __future__ import annotations

from msgspec.structs import replace

from shoal.calling.strategies import GroupStrategy, Strategy
from shoal.model.resources import Demand, Selector
from shoal.scheduling.labels import check_selector


class PlacementGroupSchedulingStrategy(GroupStrategy):
    """In one bundle of a placement group, or with the index -1 in any."""


class NodeAffinitySchedulingStrategy(Strategy):
    def __init__(
        self,
        node_id: str,
        soft: bool,
        _spill_on_unavailable: bool = False,
        _fail_on_unavailable: bool = False,
    ) -> None:
        self.node_id = node_id if isinstance(node_id, str) else node_id.hex()
        self.soft = soft
        self._spill_on_unavailable = _spill_on_unavailable
        self._fail_on_unavailable = _fail_on_unavailable
        try:
            self._binary = bytes.fromhex(self.node_id)
        except ValueError:
            self._binary = b""
        if not self._binary:
            raise ValueError(f"node_id must be a NodeID of shoal.nodes(), not {node_id!r}.")
        if _spill_on_unavailable and not soft:
            raise ValueError("_spill_on_unavailable needs soft=True.")
        if _fail_on_unavailable and soft:
            raise ValueError("_fail_on_unavailable needs soft=False.")

    def apply(self, demand: Demand) -> Demand:
        return replace(
            demand,
            node_id=self._binary,
            soft=bool(self.soft),
            spill=bool(self._spill_on_unavailable),
            fail_if_busy=bool(self._fail_on_unavailable),
        )


class In:
    _operator = "in"

    def __init__(self, *values: str) -> None:
        if not values or not all(isinstance(value, str) for value in values):
            raise ValueError(f"{type(self).__name__} takes one or more strings, not {values!r}.")
        self.values = list(values)

    def __str__(self) -> str:
        return f"{self._operator}({','.join(self.values)})"


class NotIn(In):
    _operator = "!in"


class Exists:
    def __str__(self) -> str:
        return "exists()"


class DoesNotExist:
    def __str__(self) -> str:
        return "!exists()"


Expressions = dict[str, In | Exists | DoesNotExist]


class NodeLabelSchedulingStrategy(Strategy):
    def __init__(self, hard: Expressions, *, soft: Expressions | None = None) -> None:
        if not hard and not soft:
            raise ValueError("NodeLabelSchedulingStrategy needs `hard` or `soft` expressions.")
        self.hard, self.soft = _selector(hard), _selector(soft)

    def apply(self, demand: Demand) -> Demand:
        selector, *fallbacks = (each + self.hard for each in demand.selectors)
        return replace(demand, selector=selector, fallbacks=tuple(fallbacks), preferred=self.soft)


def _selector(expressions: Expressions | None) -> Selector:
    for key, value in (expressions or {}).items():
        if not isinstance(value, (In, Exists, DoesNotExist)):
            raise ValueError(f"{key!r} must have In, NotIn, Exists or DoesNotExist, not {value!r}.")
    return check_selector({key: str(value) for key, value in (expressions or {}).items()})


SchedulingStrategyT = (
    None
    | str
    | PlacementGroupSchedulingStrategy
    | NodeAffinitySchedulingStrategy
    | NodeLabelSchedulingStrategy
)
