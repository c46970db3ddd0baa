"""What the conversion of one object has to say, and how it looks into a manifest."""

from __future__ import annotations

from dataclasses import dataclass, field

from shoal_operator.spec.fields import Json


@dataclass
class Conversion:
    image: str | None = None
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # the result will not run as it stands

    def dropped(self, path: str, why: str) -> None:
        self.notes.append(f"{path}: dropped: {why}")


# A value of the wrong shape is passed over here, and named by the check at the end.
def mapping(owner: Json, key: str) -> Json:
    value = owner.get(key)
    return value if isinstance(value, dict) else {}


def mappings(owner: Json, key: str) -> list[tuple[int, Json]]:
    value = owner.get(key)
    items = enumerate(value if isinstance(value, list) else [])
    return [(index, item) for index, item in items if isinstance(item, dict)]
