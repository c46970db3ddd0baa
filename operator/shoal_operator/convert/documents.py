"""Reads and writes YAML as kubectl understands it, which is not quite as PyYAML does."""

from __future__ import annotations

import codecs
import re
from dataclasses import dataclass
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep, or an anchor refers to itself"
_JSON_TYPES = ("map", "seq", "str", "int", "float", "bool", "null", "merge")


class UnreadableFile(ValueError):
    pass


@dataclass(frozen=True)
class Document:
    value: Any
    text: str  # as written, comments included


def _problem(node: yaml.Node, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=node.start_mark)


class _Loader(yaml.SafeLoader):
    def construct_document(self, node: yaml.Node) -> Any:
        """A few lines of aliases can stand for more values than memory holds."""
        unseen, count = [(node, 0)], 0
        while unseen:
            each, depth = unseen.pop()
            if (count := count + 1) > MAX_VALUES:
                raise _problem(node, f"with its aliases it has more than {MAX_VALUES} values")
            if depth > MAX_DEPTH:
                raise _problem(each, _TOO_DEEP)
            if each.tag.removeprefix("tag:yaml.org,2002:") not in _JSON_TYPES:
                raise _problem(each, f"a Kubernetes object cannot hold a value of type {each.tag}")
            if isinstance(each, yaml.MappingNode):
                unseen += [(part, depth + 1) for pair in each.value for part in pair]
            elif isinstance(each, yaml.SequenceNode):
                unseen += [(item, depth + 1) for item in each.value]
        return super().construct_document(node)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    raise _problem(key, f"the key {key.value!r} appears twice")
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        # To kubectl, a date and 12:30 are strings.
        if tag.endswith((":timestamp", ":value")) or (kind is yaml.ScalarNode and ":" in value):
            return "tag:yaml.org,2002:str"
        return tag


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
    if text.lstrip().startswith("{"):
        text = text.replace("\t", " ")  # JSON may be indented with tabs, and holds none elsewhere
    documents, first_line = [], 1
    # kubectl too splits the text first, and then parses each part.
    for part in re.split(r"(?m)^---(?=\s|$)", text):
        try:
            value = yaml.load(part, _Loader)
        except yaml.MarkedYAMLError as error:
            line = first_line + (error.problem_mark.line if error.problem_mark else 0)
            raise UnreadableFile(f"line {line}: {error.problem}{_hint(text, line)}") from None
        except RecursionError:
            raise UnreadableFile(_TOO_DEEP) from None
        except (yaml.YAMLError, ValueError, LookupError, TypeError) as error:
            raise UnreadableFile(f"it is not YAML: {error}") from None
        if value is not None:
            if not isinstance(value, dict) or not isinstance(value.get("kind"), str):
                line = first_line + len(part) - len(part.lstrip("\n"))
                raise UnreadableFile(f"line {line}: this is no Kubernetes object: it has no kind")
            documents.append(Document(value, part.lstrip("\n").removesuffix("\n") + "\n"))
        first_line += part.count("\n")
    if not documents:
        raise UnreadableFile("it holds no Kubernetes object")
    return documents


def _hint(text: str, line: int) -> str:
    """For causes that an editor does not show."""
    lines = text.split("\n")[:line]
    for number, each in enumerate(lines, 1):
        if re.match(r"[ \t-]*([\w./-]+:)?\xa0", each):
            return f"; line {number} has a no-break space where YAML needs a plain one"
    return "; indent with spaces, not tabs" if re.match(r" *\t", lines[-1]) else ""


def to_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)


def _decode(data: bytes) -> str:
    # PowerShell's `>` writes UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise UnreadableFile(f"line {line}: the text is not UTF-8; save it as UTF-8") from None
