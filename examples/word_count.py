"""Count the words in the files of a folder, by map-reduce.

    python examples/word_count.py FOLDER [--address ADDRESS] [--top N]

The driver reads the files, so the cluster needs no access to them.
"""

import argparse
import re
import sys
import zlib
from collections import Counter
from pathlib import Path

import shoal

REDUCERS = 4
BATCH_BYTES = 2**20
BATCHES_IN_FLIGHT = 64
WORD = re.compile(r"[^\W\d_]+")


@shoal.remote(num_returns=REDUCERS)
def count(texts):
    """One share of the counts for each reducer."""
    words = Counter()
    for text in texts:
        words.update(WORD.findall(text.decode(errors="replace").lower()))
    shares = [{} for _ in range(REDUCERS)]
    for word, times in words.items():
        shares[zlib.crc32(word.encode()) % REDUCERS][word] = times
    return shares


@shoal.remote
def add_up(top, *shares):
    """The number of words, the number of different ones, and the most common."""
    words = Counter()
    for share in shares:
        words.update(share)
    return words.total(), len(words), most_common(words.items(), top)


def most_common(counts, top):
    return sorted(counts, key=lambda pair: (-pair[1], pair[0]))[:top]


def batches(paths):
    """Whole lines, about a megabyte at a time. Binary files are left out."""
    batch, size = [], 0
    for path in paths:
        try:
            with path.open("rb") as file:
                if b"\0" in file.peek(4096):
                    continue
                while text := file.read(BATCH_BYTES) + file.readline():
                    batch.append(text)
                    if (size := size + len(text)) >= BATCH_BYTES:
                        yield batch
                        batch, size = [], 0
        except OSError as error:
            print(f"Skipping {path}: {error.strerror}", file=sys.stderr)
    yield batch


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--address", help="a cluster; without it, one is started for this run")
    parser.add_argument("--top", type=int, default=10, help="how many words to show")
    options = parser.parse_args()
    if not options.folder.is_dir():
        parser.error(f"{options.folder} is not a folder")

    paths = sorted(path for path in options.folder.rglob("*") if path.is_file())
    try:
        shoal.init(options.address)
    except (ConnectionError, ValueError) as error:
        sys.exit(str(error))
    mapped = []
    for batch in batches(paths):
        if len(mapped) >= BATCHES_IN_FLIGHT:  # do not read far ahead of the cluster
            shoal.wait(mapped[-BATCHES_IN_FLIGHT][:1], fetch_local=False)
        mapped.append(count.remote(batch))
    reduced = [add_up.remote(options.top, *shares) for shares in zip(*mapped, strict=True)]
    totals, distinct, tops = zip(*shoal.get(reduced), strict=True)

    print(f"{sum(totals)} words, {sum(distinct)} different, in {len(paths)} files")
    for word, times in most_common((pair for top in tops for pair in top), options.top):
        print(f"{times:>10}  {word}")


if __name__ == "__main__":
    main()
