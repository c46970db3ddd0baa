"""Converts a whole file. What is not KubeRay's passes through as written."""

from __future__ import annotations

import itertools
import re
from dataclasses import dataclass, field
from typing import Any

from shoal_operator.convert.conversion import Conversion
from shoal_operator.convert.documents import UnreadableFile, read_documents, to_yaml
from shoal_operator.convert.groups import POD_LABELS
from shoal_operator.convert.kuberay import CONVERTERS, convert_object
from shoal_operator.spec.fields import Json

# In a Role, a workflow that creates a RayJob, or a patch's target.
_KUBERAY_API = re.compile(r"""(?m)(?<![\w./-])ray\.io(/v1\w*)?["']?(,|\]|\s*$)""")


@dataclass
class Converted:
    documents: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    changed: bool = False

    @property
    def text(self) -> str:
        return "---\n".join(self.documents)


def convert_manifest(data: bytes, image: str | None = None) -> Converted:
    """Raises UnreadableFile for anything but Kubernetes objects in YAML or JSON."""
    result = Converted()
    for document in read_documents(data):
        source = document.value
        if source["kind"].endswith("List") and isinstance(source.get("items"), list):
            for item in source["items"]:
                _add(result, item, to_yaml(item), image)
        else:
            _add(result, source, document.text, image)
    return result


def _add(result: Converted, source: Any, text: str, image: str | None) -> None:
    if not isinstance(source, dict) or not isinstance(source.get("kind"), str):
        raise UnreadableFile("an item of the list is no Kubernetes object: it has no kind")
    title = _title(source)
    is_kuberay = str(source.get("apiVersion")).startswith("ray.io/")
    if is_kuberay and source["kind"] in CONVERTERS:
        conversion = Conversion(image)
        # Comments above it stay: Helm's say which template it came from.
        heading = "".join(itertools.takewhile(_is_comment, text.splitlines(keepends=True)))
        text, result.changed = heading + to_yaml(convert_object(conversion, source)), True
        result.notes += [f"{title}: {note}" for note in conversion.notes]
        result.errors += [f"{title}: {error}" for error in conversion.errors]
    elif is_kuberay:
        result.errors.append(f"{title}: not converted: Shoal has no such kind")
    elif source["kind"] in CONVERTERS:
        result.errors.append(f"{title}: not converted: its apiVersion is not ray.io/v1")
    else:
        result.notes += [
            f"{title}: passed through, but it names the label {old}, which is {new} on Shoal's pods"
            for old, new in POD_LABELS.items()
            if old in text
        ]
        if _KUBERAY_API.search(text):
            result.notes.append(
                f"{title}: passed through, but it names KubeRay's API. Shoal's is the group "
                "shoal.dev, with kinds such as ShoalCluster"
            )
        if text.lstrip().startswith("{"):  # kubectl would take all that follows for JSON too
            text = to_yaml(source)
    result.documents.append(text)


def _is_comment(line: str) -> bool:
    return line.startswith("#")


def _title(source: Json) -> str:
    metadata = source.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return f"{source['kind']}/{name}" if name else str(source["kind"])
