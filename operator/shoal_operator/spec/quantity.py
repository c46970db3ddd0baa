"""Kubernetes quantities. The client library reads them too, but `shoal convert` runs without it."""

from __future__ import annotations

import math
import re
from decimal import Decimal

from shoal_operator.spec.fields import InvalidSpec

QUANTITY = r"^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$"

_UNITS = {
    **{unit: Decimal(1000) ** power for power, unit in enumerate("num", -3)},
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}


def parse_quantity(value: object, field: str) -> float:
    match = re.match(QUANTITY, str(value).strip())
    if match is None:
        raise InvalidSpec(f"{field} is {value!r}, which is not a quantity such as 2, 500m or 4Gi.")
    number, unit = match.groups()
    amount = float(Decimal(number) * _UNITS[unit] if unit in _UNITS else Decimal(match[0]))
    if math.isinf(amount):
        raise InvalidSpec(f"{field} is too large to be a quantity.")
    return amount
