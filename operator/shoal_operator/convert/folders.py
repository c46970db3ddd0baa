"""Converts the files of a folder, where manifests lie among much else."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from shoal_operator.convert.documents import NoObjects, UnreadableFile, read_documents
from shoal_operator.convert.kuberay import CONVERTERS
from shoal_operator.convert.manifest import Converted, convert_manifest

_SUFFIXES = (".yaml", ".yml", ".json")  # those that kubectl reads
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml")


def files_under(folder: Path, skipped: Path | None) -> Iterator[Path]:
    """In order of their names, without the hidden ones. Raises OSError."""

    def fail(error: OSError) -> None:
        raise error

    seen = {skipped.resolve()} if skipped else set()
    for parent, folders, files in os.walk(folder, onerror=fail, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        shown = (Path(parent, name) for name in sorted(files) if not name.startswith("."))
        yield from filter(Path.is_file, shown)


def convert_found(path: Path, image: str | None) -> Converted:
    """For a file that no one has named: it has no documents if it is not a manifest."""
    if path.suffix.lower() not in _SUFFIXES:
        return Converted()
    if path.name in _KUSTOMIZATIONS:
        return Converted(
            notes=["not converted: to apply it, convert what `kubectl kustomize` prints"]
        )
    data = path.read_bytes()
    try:
        return convert_manifest(data, image)
    except NoObjects:
        return Converted()
    except UnreadableFile as error:
        if _looks_like_a_manifest(data):
            return Converted(errors=[f"{error}."])
        return Converted(notes=["not converted: it holds no Kubernetes objects"])


def as_file(converted: Converted, path: Path) -> bytes:
    """In the format that the file's name promises."""
    if path.suffix.lower() != ".json":
        return converted.text.encode()
    items = [document.value for document in read_documents(converted.text.encode())]
    whole = items[0] if len(items) == 1 else {"apiVersion": "v1", "kind": "List", "items": items}
    return json.dumps(whole, indent=2, ensure_ascii=False).encode() + b"\n"


def _looks_like_a_manifest(data: bytes) -> bool:
    words = set(re.findall(r"\w+", data.replace(b"\0", b"").decode("ascii", "ignore")))
    return "kind" in words and not words.isdisjoint(["apiVersion", *CONVERTERS])
