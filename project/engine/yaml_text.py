"""YAML as people type it. What is ambiguous is refused with its line; nothing is silently dropped."""

import math
import re
from pathlib import Path
from typing import Any

import yaml

from project.core.errors import UserError, require
from project.core.files import read_text

MAX_BYTES = 1 << 20
MAX_DEPTH = 50
MAX_VALUES = 200_000  # with every alias written out
WORDS = {"": None, "~": None, "null": None}
TRUTHS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)
# A leading zero marks a name, such as 007. YAML 1.1 would take it for an octal number.
_WHOLE = re.compile(r"[+-]?(0|[1-9][0-9_]{0,99})")
_REAL = re.compile(r"[+-]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][+-]?[0-9]+)?")


def read_yaml(path: Path) -> Any:
    return parse_yaml(read_text(path, MAX_BYTES), str(path))


def parse_yaml(text: str, source: str) -> Any:
    """Plain data, whose keys are all strings."""
    try:
        _limit_depth(text, source)
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        problem, mark = error.problem or "", error.problem_mark
        if r"'\t'" in problem:
            problem = "YAML allows no tabs here; use spaces"
        elif "another document" in problem:
            problem = "a config is one document; remove this ---"
        elif "escape" in f"{problem} {error.context}" or "double-quoted" in str(error.context):
            problem += "; put a path with backslashes in single quotes"
        raise UserError(f"{source}, line {mark.line + 1 if mark else 1}: {problem}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{source} holds characters that are not text. Save it as UTF-8.") from error
    return None if root is None else _Reader(source).value(root)


def _limit_depth(text: str, source: str) -> None:
    depth = 0
    for event in yaml.parse(text, yaml.BaseLoader):  # before composing, which recurses
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        require(depth <= MAX_DEPTH, f"{source} is nested more than {MAX_DEPTH} deep.")


class _Reader:
    def __init__(self, source: str) -> None:
        self.source, self.count = source, 0

    def value(self, node: yaml.Node, depth: int = 0) -> Any:
        self.count += 1
        require(depth <= MAX_DEPTH, f"{self.source} is nested more than {MAX_DEPTH} deep.")
        require(self.count <= MAX_VALUES, f"{self.source} expands to more than {MAX_VALUES:,} values.")
        kind = node.tag.removeprefix("tag:yaml.org,2002:")
        if kind not in ("str", "seq", "map", "int", "float", "bool", "null"):
            raise self._error(node, f"the tag {kind} is not supported")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth)
        return node.value if node.style and kind == "str" else self._scalar(node)  # type: ignore[attr-defined]

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value_node in node.value:
            if not isinstance(key := key_node.value, str):
                raise self._error(key_node, "a key must be plain text; put it in quotes")
            if key in lines:
                raise self._error(key_node, f"the key {key} is a duplicate of the one in line {lines[key]}")
            lines[key], value = key_node.start_mark.line + 1, self.value(value_node, depth + 1)
            if key != "<<":
                own[key] = value
                continue
            for part in value if isinstance(value, list) else [value]:
                if not isinstance(part, dict):
                    raise self._error(key_node, "<< merges only mappings")
                merged = part | merged
        return merged | own

    def _scalar(self, node: yaml.Node) -> Any:
        text, word = node.value, node.value.lower()
        if word in WORDS or word in TRUTHS:
            return TRUTHS.get(word)
        if _WHOLE.fullmatch(text):
            return int(text.replace("_", ""))
        if word.lstrip("+-") == ".inf":
            return float(word.replace(".", ""))
        if word.lstrip("+-") == ".nan" or (_REAL.fullmatch(text) and math.isinf(float(text))):
            raise self._error(node, f"{text} is not a finite number")
        if _REAL.fullmatch(text):
            number = float(text)
            return int(number) if "." not in text and number.is_integer() and abs(number) < 2**53 else number
        return text

    def _error(self, node: yaml.Node, problem: str) -> UserError:
        return UserError(f"{self.source}, line {node.start_mark.line + 1}: {problem}.")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        is_ambiguous = _WHOLE.fullmatch(text) or _REAL.fullmatch(text) or text.lower() in WORDS | TRUTHS
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="'" if is_ambiguous else None)

    def represent_items(self, items: list[Any]) -> yaml.Node:
        inline = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=inline)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def to_yaml(value: Any) -> str:
    """Text that `parse_yaml` reads back as the same value."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1000)
