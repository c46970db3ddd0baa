"""Reads the YAML that users write as kubectl does, which is not quite as PyYAML does.

The result is what JSON can hold: keys and dates stay text. A repeated key is an error.
"""

from __future__ import annotations

import re
from typing import Any

import yaml
from yaml.reader import ReaderError

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep, or an anchor refers to itself"
_JSON_TYPES = ("map", "seq", "str", "int", "float", "bool", "null", "merge")
_TAG = "tag:yaml.org,2002:"


class UnreadableYaml(ValueError):
    """Its text never quotes a line, which may hold a password."""

    def __init__(self, problem: str, line: int | None = None, text: str = "") -> None:
        super().__init__(problem if line is None else f"line {line}: {problem}{hint(text, line)}")
        self.problem = problem
        self.line = line


def read_yaml(data: str | bytes) -> Any:
    """One document, or None if there is none."""
    try:
        return yaml.load(data, _Loader)
    except yaml.MarkedYAMLError as error:
        problem = ", ".join(filter(None, [error.context, error.problem]))
        if (mark := error.problem_mark) is None:
            raise UnreadableYaml(problem) from None
        raise UnreadableYaml(problem, mark.line + 1, (mark.buffer or "").lstrip("\ufeff")) from None
    except ReaderError as error:
        raise not_text(data, error) from None
    except RecursionError:
        raise UnreadableYaml(_TOO_DEEP) from None
    except (yaml.YAMLError, ValueError, LookupError, TypeError) as error:
        raise UnreadableYaml(f"it is not YAML: {error}") from None


def hint(text: str, line: int) -> str:
    """For causes that an editor does not show."""
    lines = text.split("\n")[:line]
    for number, each in enumerate(lines, 1):
        if re.match(r"[ \t-]*([\w./-]+:)?\xa0", each):
            return f"; line {number} has a no-break space where YAML needs a plain one"
    return "; indent with spaces, not tabs" if re.match(r" *\t", lines[-1]) else ""


def not_text(data: str | bytes, error: ReaderError) -> UnreadableYaml:
    if isinstance(data, bytes) and error.encoding != "unicode":
        line = data.count(b"\n", 0, error.position) + 1
        return UnreadableYaml("the text is not UTF-8; save it as UTF-8", line)
    return UnreadableYaml(
        f"character {error.position + 1} is U+{error.character:04X}, which YAML does not allow; "
        "remove it, or save the text as UTF-8"
    )


def _problem(node: yaml.Node, text: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=text, problem_mark=node.start_mark)


class _Loader(yaml.SafeLoader):
    def scan_to_next_token(self) -> None:
        """Inside brackets, YAML allows the tabs that JSON may be indented with. PyYAML does not."""
        super().scan_to_next_token()
        while self.flow_level and self.peek() == "\t":
            self.forward()
            super().scan_to_next_token()

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Keys are looked at here, as written: merging later adds some that may be overridden."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for index, (key, value) in enumerate(node.value):
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                if key.value in seen:
                    raise _problem(key, f"the key {key.value!r} appears twice")
                seen.add(key.value)
                text = yaml.ScalarNode(f"{_TAG}str", key.value, key.start_mark, key.end_mark)
                node.value[index] = text, value
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        """A few lines of aliases can stand for more values than memory holds."""
        unseen, count = [(node, 0)], 0
        while unseen:
            each, depth = unseen.pop()
            if (count := count + 1) > MAX_VALUES:
                raise _problem(node, f"with its aliases it has more than {MAX_VALUES} values")
            if depth > MAX_DEPTH:
                raise _problem(each, _TOO_DEEP)
            if each.tag.removeprefix(_TAG) not in _JSON_TYPES:
                raise _problem(each, f"JSON cannot hold a value of type {each.tag}")
            if isinstance(each, yaml.MappingNode):
                unseen += [(part, depth + 1) for pair in each.value for part in pair]
            elif isinstance(each, yaml.SequenceNode):
                unseen += [(item, depth + 1) for item in each.value]
        return super().construct_document(node)

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        tag: str = super().resolve(kind, value, implicit)  # type: ignore[no-untyped-call]
        # To kubectl, a date and 12:30 are strings.
        if tag.endswith((":timestamp", ":value")) or (kind is yaml.ScalarNode and ":" in value):
            return f"{_TAG}str"
        return tag
