"""Reads and writes files of Kubernetes objects as kubectl understands them."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from typing import Any

import yaml
from yaml.reader import Reader, ReaderError

from shoal.model.yaml_text import UnreadableYaml, hint, not_text, read_yaml


class UnreadableFile(ValueError):
    pass


class NoObjects(UnreadableFile):
    """It is empty, as a template of a chart is when its values turn it off."""


_TEMPLATE = re.compile(r"\{\{-? *(\.|\$|if |include |range |with |toYaml )")
_RENDER_FIRST = ". It is a template: convert what `helm template` prints"
# What Helm prints round the manifests: `install --dry-run`, `get all`, and a pull from a registry.
_HELM_REPORT = re.compile(r"(?ms)^NAME: [^\n]*\nLAST DEPLOYED: .*?^(HOOKS|MANIFEST):\n")
_HELM_PULL = re.compile(r"(?:(?:Pulled|Digest): \S+\n)+")


@dataclass(frozen=True)
class Document:
    value: Any
    text: str  # as written, comments included


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML would leave these bare, and kubectl would read a boolean or a number.
        misread = re.fullmatch(r"[yYnN]|[-+]?[\d_.]+([eE][-+]?\d+)?|0[oO][0-7]+", text)
        style = "|" if "\n" in text else '"' if misread else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _Dumper.represent_text)


def read_documents(data: bytes) -> list[Document]:
    text = _decode(data).replace("\r\n", "\n").replace("\r", "\n")
    text = _without_helm_s_words(text)
    documents, first_line = [], 1
    # kubectl too splits the text first, and then parses each part.
    for part in _json_values(text) or re.split(r"(?m)^---(?=\s|$)", text):
        try:
            value = read_yaml(part)
        except UnreadableYaml as error:
            if error.line is None:
                raise UnreadableFile(error.problem) from None
            line = first_line + error.line - 1
            advice = _RENDER_FIRST if _TEMPLATE.search(part) else hint(text, line)
            raise UnreadableFile(f"line {line}: {error.problem}{advice}") from None
        if value is not None:
            if not isinstance(value, dict) or not isinstance(value.get("kind"), str):
                line = first_line + len(part) - len(part.lstrip("\n"))
                raise UnreadableFile(f"line {line}: this is no Kubernetes object: it has no kind")
            documents.append(Document(value, part.lstrip("\n").removesuffix("\n") + "\n"))
        first_line += part.count("\n")
    if not documents:
        raise NoObjects("it holds no Kubernetes object")
    return documents


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _without_helm_s_words(text: str) -> str:
    """Every line keeps its number."""
    if report := _HELM_REPORT.search(text):
        rest = re.sub(r"(?ms)^NOTES:$.*|^MANIFEST:$", "", text[report.end() :])
        return "\n" * text.count("\n", 0, report.end()) + rest
    pull = _HELM_PULL.match(text)
    return "\n" * pull[0].count("\n") + text[pull.end() :] if pull else text


def _json_values(text: str) -> list[str]:
    """The objects of a stream of JSON, as `jq '.items[]'` prints it. None if it is not one."""
    parts, start, blank = [], 0, re.compile(r"\s*(?=\{)")
    try:
        while opening := blank.match(text, start):
            _, end = json.JSONDecoder().raw_decode(text, opening.end())
            parts.append(text[start:end])
            start = end
    except (ValueError, RecursionError):
        return []
    return [] if text[start:].strip() else parts


def _decode(data: bytes) -> str:
    """What passes through is copied as written, so the text itself is needed."""
    try:
        return data.decode(Reader(data).encoding).removeprefix("\ufeff")
    except ReaderError as error:
        raise UnreadableFile(str(not_text(data, error))) from None
