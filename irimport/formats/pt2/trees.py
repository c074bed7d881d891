"""Names for the leaves of nested inputs and outputs, from PyTorch's description of the nesting."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Path = tuple[str, ...]


def input_paths(spec: str, names: Sequence[str], fields: Mapping[str, Any]) -> list[str]:
    """The path of each leaf, from the name of its argument on: "batch_image"."""
    positional, keywords = json.loads(spec)[1]["children_spec"]
    arguments = [*positional["children_spec"], *keywords["children_spec"]]
    pairs = zip(names, arguments, strict=False)
    return ["_".join(path) for name, tree in pairs for path in _paths(tree, (name,), fields)]


def output_paths(spec: str, fields: Mapping[str, Any]) -> list[str]:
    """The path of each leaf: "logits", "cache_0_key". Without a key it starts with "output"."""
    paths = list(_paths(json.loads(spec)[1], (), fields))
    if len(paths) == 1 and all(step.isdecimal() for step in paths[0]):
        return ["output"]
    return ["_".join(("output", *path) if path[0].isdecimal() else path) for path in paths]


def _paths(tree: Any, path: Path, fields: Mapping[str, Any]) -> Iterator[Path]:
    if tree["type"] is None:
        yield path
    else:
        children = tree["children_spec"]
        for key, child in zip(_keys(tree, len(children), fields), children, strict=True):
            yield from _paths(child, (*path, key), fields)


def _keys(tree: Any, count: int, fields: Mapping[str, Any]) -> list[str]:
    """Dicts, dataclasses and named tuples have keys. Any other container is counted."""
    context = tree["context"]
    if tree["type"] == "collections.namedtuple":
        context = fields.get(context, {}).get("field_names")
    elif isinstance(context, str) and context.startswith("["):
        context = json.loads(context)
    elif isinstance(context, dict):
        context = context.get("dict_context")
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]  # A dataclass lists the fields that are None after its others.
    is_keyed = isinstance(context, list) and len(context) == count
    if is_keyed and all(isinstance(key, str | int) and key != "" for key in context):
        return [*map(str, context)]
    return [*map(str, range(count))]
