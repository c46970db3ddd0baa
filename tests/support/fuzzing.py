"""Spoiling good input at random. FUZZ_SEED and FUZZ_FACTOR give other and longer runs."""

import copy
import os
from random import Random

_ODD_BYTES = [b"\0", b"\xff" * 4, b"\x7f\xff\xff\xff", b"9" * 400, b"[" * 2000, b"\x91" * 2000]
_ODD_BYTES += [each.encode() for each in "\n \t-.,:/!()[]{}&*é²٣"]
_ODD_VALUES = [
    None,
    True,
    -1,
    2**64,
    0.5,
    float("inf"),
    float("nan"),
    "",
    " ",
    "\0",
    "é",
    "9" * 400,
]
_ODD_VALUES += [[], [None], [[]], ["a"], [{}], {}, {"a": None}, {"a": {}}, {"name": []}]


def spoil_bytes(rng, sample):
    data = bytearray(sample)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randint(0, len(data)), rng.randint(0, len(data))
        pieces = [b"", rng.randbytes(1), rng.choice(_ODD_BYTES), data[other : other + 12]]
        piece = rng.choice(pieces)
        data[at : at + rng.choice([0, 1, len(piece), len(piece)])] = piece
    return bytes(data[: rng.randint(0, len(data))] if rng.random() < 0.05 else data)


def spoil_text(rng, sample):
    return spoil_bytes(rng, sample.encode()).decode(errors="surrogateescape")


def spoil_tree(rng, sample):
    """One value inside nested dicts and lists becomes something else."""
    places, tree = [], copy.deepcopy(sample)
    owners = [tree]
    for owner in owners:
        for key in owner if isinstance(owner, dict) else range(len(owner)):
            places.append((owner, key))
            if isinstance(owner[key], dict | list):
                owners.append(owner[key])
    owner, key = rng.choice(places)
    if isinstance(owner[key], str) and rng.random() < 0.3:
        owner[key] = spoil_text(rng, owner[key])
    else:
        owner[key] = copy.deepcopy(rng.choice(_ODD_VALUES))
    return tree


def fuzz(read, samples, runs, refusals=ValueError):
    """`read` must take every sample, and take or refuse whatever is made of one."""
    first, refused = int(os.environ.get("FUZZ_SEED", 0)), 0
    for sample in samples:
        read(copy.deepcopy(sample))
    for seed in range(first, first + runs * int(os.environ.get("FUZZ_FACTOR", 1))):
        rng = Random(seed)
        sample = rng.choice(samples)
        spoiled = {bytes: spoil_bytes, str: spoil_text}.get(type(sample), spoil_tree)(rng, sample)
        try:
            read(spoiled)
        except refusals:
            refused += 1
        except Exception as error:
            raise AssertionError(f"FUZZ_SEED={seed} gives {spoiled!r:.2000}") from error
    assert refused or not refusals, "nothing was refused"
