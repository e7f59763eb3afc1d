"""Reads YAML as people write it, into plain data, remembering each key's line.

PyYAML parses. Values are built here, because its own reading takes `1e-4` for text and `010` for 8, keeps the last of
two equal keys in silence, and expands aliases without limit.
"""

import contextlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from argmax.errors import ArgmaxError
from argmax.files import decode_text

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 100_000  # in one file, once its aliases are expanded
MAX_DEPTH = 32
MAX_NUMBER_LENGTH = 400  # longer text is never read as a number

_TAG = "tag:yaml.org,2002:"
_PLAIN = _TAG + "plain"
_WORDS = {
    **dict.fromkeys(("", "~", "null"), None),
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **{".inf": float("inf"), "+.inf": float("inf"), "-.inf": float("-inf"), ".nan": float("nan")},
}
_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(rf"[-+]?{_DIGITS}")
_REAL = re.compile(rf"[-+]?(?:{_DIGITS}\.?(?:{_DIGITS})?|\.{_DIGITS})(?:[eE][-+]?[0-9]+)?")
_PASTED_SPACES = re.compile(r"(?:^|(?<=[:,]))[ \xa0]+", re.MULTILINE)  # web pages indent with no-break spaces


@dataclass
class Document:
    """The data that was parsed from YAML text, with the place of each key for error messages."""

    data: Any
    places: dict[str, str]  # each dotted key's file and line


class _YamlParser(yaml.SafeLoader):
    """PyYAML's parser, changed to leave the type of each unquoted value to `_ValueBuilder`."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode:
            return _PLAIN if implicit[0] else _TAG + "str"
        return _TAG + ("map" if kind is yaml.MappingNode else "seq")


class _Dumper(yaml.SafeDumper):
    """PyYAML's writer, changed to write lists on one line, no aliases, and text that reads back as text."""

    def represent_text(self, text: str) -> Any:
        """Write a string, in quotes if it is unprintable or would be read back as another type."""
        is_plain = plain_value(text) is text and text.isprintable()  # double quotes can escape anything
        return self.represent_scalar(_TAG + "str", text, style=None if is_plain else '"')

    def represent_inline(self, items: list[Any]) -> Any:
        """Write a list in flow style, as `[a, b]`."""
        return self.represent_sequence(_TAG + "seq", items, flow_style=True)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_inline)


def to_yaml(data: Any) -> str:
    """Write plain data as YAML text that `parse` reads back as the same data."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True).replace("\xa0", "\\_")


def read_file(path: Path) -> Document:
    """Read and parse a YAML file. One that is unreadable, too large or invalid raises `ArgmaxError`."""
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ArgmaxError(f"cannot read {path}: {error.strerror}.") from None
    if len(raw) > MAX_FILE_BYTES:
        raise ArgmaxError(f"{path} is larger than {MAX_FILE_BYTES:,} bytes, which is the limit for a config.")
    return parse(decode_text(raw), str(path))


def parse(text: str, source: str) -> Document:
    """Parse one YAML or JSON document into plain data. `source` names the text in error messages."""
    text = _PASTED_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)
    if text.lstrip().startswith("{"):
        with contextlib.suppress(ValueError, RecursionError):
            json.loads(text)
            text = text.replace("\t", " ")  # JSON may be indented with tabs, and YAML may not
    try:
        nodes = [node for node in yaml.compose_all(text, _YamlParser) if node.value != ""]
        if len(nodes) > 1:
            raise _problem(source, nodes[1], "a second document starts here, and a config is one")
        builder = _ValueBuilder(source)
        return Document(builder.value(nodes[0], "", 0) if nodes else None, builder.places)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        began = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        cause = "a tab is used to indent: use spaces" if "'\\t'" in str(error.problem) else f"{error.problem}{began}"
        raise ArgmaxError(f"{source}, line {mark.line + 1 if mark else 1}: this is not valid YAML: {cause}.") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ArgmaxError(f"{source}, line {line}: this is not YAML: it has a control character.") from None
    except RecursionError:
        raise ArgmaxError(f"{source}: values are nested more than {MAX_DEPTH} deep.") from None


def plain_value(text: str) -> Any:
    """The value of unquoted YAML text: None, a bool or a number if it looks like one, and otherwise the text."""
    if len(text) > MAX_NUMBER_LENGTH:
        return text
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text) and len(text) < 100:
        return int(text)
    if re.fullmatch(r"0x[0-9a-fA-F]{1,32}", text):
        return int(text, 16)
    return float(text) if _REAL.fullmatch(text) else text


def _problem(source: str, node: Any, cause: str) -> ArgmaxError:
    return ArgmaxError(f"{source}, line {node.start_mark.line + 1}: {cause}.")


class _ValueBuilder:
    """Builds plain data from YAML nodes, within limits on size and depth, and notes the line of each key."""

    def __init__(self, source: str) -> None:
        self.places: dict[str, str] = {}
        self._explicit_lines: dict[str, int] = {}  # the line of each dotted key that is not merged in by `<<`
        self._source = source
        self._count = 0

    def value(self, node: Any, key: str, depth: int, is_merged: bool = False) -> Any:
        """Build the value of the YAML node at a dotted key. `is_merged` says that the node came in through `<<`."""
        self._count += 1
        if self._count > MAX_VALUES:
            raise _problem(self._source, node, f"with its aliases expanded, the file has over {MAX_VALUES:,} values")
        if depth > MAX_DEPTH:
            raise _problem(self._source, node, f"values are nested more than {MAX_DEPTH} deep, or contain themselves")
        kind = node.tag.removeprefix(_TAG)
        if isinstance(node, yaml.MappingNode) and kind == "map":
            return self._mapping(node, key, depth, is_merged)
        if isinstance(node, yaml.SequenceNode) and kind in ("seq", "python/tuple"):
            return [self.value(item, f"{key}[]", depth + 1) for item in node.value]
        if not isinstance(node, yaml.ScalarNode) or kind not in ("plain", "str", "int", "float", "bool", "null"):
            raise _problem(self._source, node, f"the tag {node.tag.replace(_TAG, '!!')} is not plain data")
        value = node.value if kind == "str" else plain_value(node.value.strip())
        if kind == "float" and type(value) is int:
            return float(value)
        if kind not in ("plain", "str") and kind != ("null" if value is None else type(value).__name__):
            raise _problem(self._source, node, f"'{node.value}' is not a !!{kind}")
        return value

    def _mapping(self, node: Any, section: str, depth: int, is_merged: bool) -> dict[str, Any]:
        explicit: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        lines: dict[str, int] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, yaml.ScalarNode):
                raise _problem(self._source, key_node, "a key should be a name")
            name = key_node.value
            if name == "<<":
                for other in value_node.value if isinstance(value_node, yaml.SequenceNode) else [value_node]:
                    if not isinstance(other, yaml.MappingNode):
                        raise _problem(self._source, key_node, "<< should merge a section of keys")
                    merged = {**self.value(other, section, depth + 1, is_merged=True), **merged}
                continue
            key = f"{section}.{name}".lstrip(".")
            line = key_node.start_mark.line + 1
            # `a: {b: 1}` and `a.b: 1` are one key too. A merged section's keys are there to be overridden.
            if first := lines.get(name) or ("[]" not in key and not is_merged and self._explicit_lines.get(key)):
                raise _problem(self._source, key_node, f"the key '{name}' is given twice; the first is on line {first}")
            explicit[name] = self.value(value_node, key, depth + 1, is_merged)
            lines[name] = line
            if not is_merged:
                self._explicit_lines[key] = line
            self.places[key] = f"{self._source}, line {self._explicit_lines.get(key, line)}"
        return {**merged, **explicit}
