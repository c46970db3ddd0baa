"""Ray Data: embeds a folder's paragraphs on a pool of actors, and finds the closest to a question.

examples/libraries/run data docs "Who can read the traffic?" [--output FOLDER]
"""

import argparse
from pathlib import Path

import ray.data
from passages import MODEL, SUFFIXES, Encoder, paragraphs_of


def split(file):
    text = file["bytes"].decode("utf-8-sig", "replace")
    return [{"file": Path(file["path"]).name, "text": each} for each in paragraphs_of(text)]


class Embed:
    def __init__(self, model, question):
        self.encoder = Encoder(model)
        (self.question,) = self.encoder.arrays([question])

    def __call__(self, batch):
        vectors = self.encoder.arrays(batch["text"].tolist())
        return {**batch, "vector": vectors, "likeness": vectors @ self.question}


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("question")
    parser.add_argument("--output", type=Path, help="a folder for the vectors, as Parquet")
    parser.add_argument("--model", default=MODEL)
    options = parser.parse_args()

    files = ray.data.read_binary_files(
        str(options.folder.resolve()), include_paths=True, file_extensions=SUFFIXES
    )
    embedded = (
        files.flat_map(split)
        .map_batches(
            Embed,
            fn_constructor_args=(options.model, options.question),
            batch_size=32,
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=8),
        )
        .materialize()
    )
    if options.output:
        embedded.write_parquet(str(options.output.resolve()))
    print(f"Embedded {embedded.count()} paragraphs. The closest:")
    for row in embedded.sort("likeness", descending=True).take(3):
        print(f"{row['likeness']:.2f} {row['file']}: {row['text'][:100]}")


if __name__ == "__main__":
    main()
