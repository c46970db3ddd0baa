"""Client and cluster may be different releases, so what they exchange can only grow.

After adding a message or a field, add it to protocol.json: `python tests/client/test_messages.py`.
"""

import json
import pkgutil
from pathlib import Path

import msgspec
import pytest

from shoal.actor_handle import Interface
from shoal.client import messages
from shoal.model.specs import JobSpec
from shoal.wire.messages import head
from shoal.wire.messages.processes import Membership

PINNED = Path(__file__).with_name("protocol.json")
ANSWERS = (head.ClusterState, head.ActorRow, head.JobRow, head.GroupRow)
ROOTS = (messages.FromClient, messages.FromSession, Membership, JobSpec, Interface, *ANSWERS)


def structs_in(info, found):
    if isinstance(info, msgspec.inspect.StructType) and info.cls.__name__ != "Settings":
        found[info.cls.__name__] = info
        inner = [field.type for field in info.fields]
    else:
        inner = [*getattr(info, "types", ()), *getattr(info, "item_types", ())]
        inner += [
            getattr(info, name) for name in ("item_type", "value_type") if hasattr(info, name)
        ]
    for each in inner:
        structs_in(each, found)
    return found


def current():
    found = {}
    for info in msgspec.inspect.multi_type_info(ROOTS):
        structs_in(info, found)
    return found


def describe(info):
    return " ".join([str(info.tag), *(field.name for field in info.fields)])


def test_fields_are_only_added_at_the_end_and_with_defaults():
    structs = current()
    for name, pinned in json.loads(PINNED.read_text()).items():
        info, words = structs[name], pinned.split()
        if info.array_like:
            assert describe(info).split()[: len(words)] == words, name
        assert set(words) <= set(describe(info).split()), name
        assert not [each.name for each in info.fields if each.required and each.name not in words]


@pytest.mark.parametrize(
    "name",
    [
        "shoal.worker.object_ref:load_ref",
        "shoal.worker.serialization:deserialize",
        "shoal.worker.generator:DynamicObjectRefGenerator",
        "shoal.model.errors:rebuild_exception",
        "shoal.actor_handle:ActorHandle",
    ],
)
def test_names_that_pickles_carry_stay_where_they_are(name):
    assert callable(pkgutil.resolve_name(name))


if __name__ == "__main__":
    described = {name: describe(info) for name, info in sorted(current().items())}
    PINNED.write_text(json.dumps(described, indent=2) + "\n")
