"""Read YAML within limits. Every error names its line."""

from pathlib import Path

import msgspec
import yaml

from nodeproof.errors import InputError
from nodeproof.support.files import MIB, read_text


def plain_message(error: msgspec.ValidationError) -> str:
    """msgspec's message, with the name of the setting first."""
    what, _, where = str(error).partition(" - at `$.")
    what = what.replace("`", "")
    return f"{where.rstrip('`')}: {what[0].lower()}{what[1:]}" if where else what


_SIZE_LIMIT = MIB // 4
_DEPTH_LIMIT = 16
_NODE_LIMIT = 20_000  # with aliases expanded
_Key = tuple[str, ...]


def parse_yaml(path: Path) -> tuple[object, dict[_Key, int]]:
    text = read_text(path, _SIZE_LIMIT)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):  # the parser is iterative; what follows it is not
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > _DEPTH_LIMIT:
                raise InputError(f"is nested deeper than the limit of {_DEPTH_LIMIT}", path)
        lines = _lines_of_keys(yaml.compose(text, yaml.SafeLoader), path)
        return yaml.safe_load(text), lines
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        hint = ". Indent with spaces" if "'\\t'" in str(error.problem) else ""
        if (place := text.find("\xa0")) >= 0:
            line = text.count("\n", 0, place) + 1
            hint += f". Line {line} has a no-break space, which YAML does not take for a space"
        raise InputError(f"is not valid YAML: {error.problem}{hint}", path, mark.line + 1 if mark else None) from error
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"is not valid YAML: {str(error).splitlines()[0]}", path) from error


def _lines_of_keys(root: yaml.Node | None, path: Path) -> dict[_Key, int]:
    lines: dict[_Key, int] = {}
    waiting: list[tuple[_Key, yaml.Node | None]] = [((), root)]
    for _ in range(_NODE_LIMIT):
        if not waiting:
            return lines
        key, node = waiting.pop()
        if len(key) > _DEPTH_LIMIT:
            break
        if isinstance(node, yaml.SequenceNode):
            waiting.extend(((*key, str(index)), item) for index, item in enumerate(node.value))
        elif isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                inner = (*key, name.value if isinstance(name, yaml.ScalarNode) else "?")
                if inner in lines:  # YAML would let the second silently replace the first
                    raise InputError(
                        f"{inner[-1]} is already set on line {lines[inner]}", path, name.start_mark.line + 1
                    )
                lines[inner] = name.start_mark.line + 1
                waiting.append((inner, value))
    raise InputError(
        f"holds more than {_NODE_LIMIT} values or {_DEPTH_LIMIT} levels once its aliases are expanded", path
    )
