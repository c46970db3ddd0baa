import random

import pytest

from shoal.model import ids, short_ids


@pytest.mark.parametrize("ip", ["10.0.0.7", "fd00::7"])
def test_a_short_id_and_its_owner_give_the_id_back(ip):
    rng = random.Random(1)
    node = ids.new_node_id(ip, 4000)
    for _ in range(500):
        owner = b"\x11" + rng.randbytes(7) + node
        number = rng.choice([0, 2**61, 2**62]) + rng.randrange(10 ** rng.randrange(1, 12))
        index = rng.choice([0, 1, rng.randrange(ids.ACTOR_INDEX)])
        whole = ids.object_id_format(owner).pack(number, index, owner)
        short = short_ids.of_object(whole)
        assert short_ids.parse(short).under(owner) == whole
        text = f"({whole.hex()}) of {owner.hex()}, on {node.hex()}."
        assert short_ids.shorten(text) == f"({short}) of {owner.hex()[:8]}, on {node.hex()[:8]}."


@pytest.mark.parametrize(
    "text", ["", "3fa2b1c0", "3fa2b1c0-", "3fa2-1", "3fa2b1c0-1.", "3fa2b1c0-" + "9" * 19,
             "3fa2b1c0-1.4294967295", "3fa2b1c0-1\n", "3fa2b1c0-\u0661"]
)  # fmt: skip
def test_other_text_is_no_short_id(text):
    assert short_ids.parse(text) is None


def test_digests_in_a_text_are_left_whole():
    text = " ".join("a" * length for length in (32, 40, 56, 64))
    assert short_ids.shorten(text) == text
