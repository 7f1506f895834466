"""YAML for cluster profiles, in which shell lines and scheduler options stay as they were typed."""

import json
import re
from typing import Any, ClassVar

import yaml

from reprocess.errors import ReprocessError

DIRECTIVE_PREFIX = r"#(?:SBATCH|PBS)[ \t]+"
LIST_KEYS = ("workers", "directives", "prologue")  # each may also be given as a single item


class ProfileLoader(yaml.SafeLoader):
    # Other scalars stay strings: YAML 1.1 reads 12:00:00 as 43200, and account 007 as 7.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [pair for pair in resolvers if pair[0].endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, names = super().compose_mapping_node(anchor), set()
        for index, (key, value) in enumerate(node.value):
            if not isinstance(key, yaml.ScalarNode):
                continue  # the constructor reports it
            if key.value in names:
                raise ReprocessError(f"line {key.start_mark.line + 1} sets {key.value} again")
            names.add(key.value)
            if key.value in LIST_KEYS:
                items = value.value if isinstance(value, yaml.SequenceNode) else [value]
                items = [item for item in items if not item.tag.endswith(":null")]
                items = items if key.value == "workers" else list(map(_restore_line, items))
                node.value[index] = key, yaml.SequenceNode(self.DEFAULT_SEQUENCE_TAG, items)
        return node


def load_profile_yaml(text: str) -> Any:
    # Quote the line `- #SBATCH --qos=long`, which YAML would drop as a comment.
    text = re.sub(
        rf"(?m)^( *(?:-|directives:) +)({DIRECTIVE_PREFIX}.*)",
        lambda match: match[1] + json.dumps(match[2].partition(" #")[0], ensure_ascii=False),
        text,
    )
    end = 0
    tokens: Any = yaml.scan(text)
    for token in tokens:
        start = token.start_mark.index
        if match := re.search(rf"(?m)^[^#\n]*({DIRECTIVE_PREFIX}-.*)", text[end:start]):
            raise ReprocessError(
                f"YAML reads {match[1]!r} as a comment: put it after `- ` under directives, "
                "or delete it"
            )
        end = token.end_mark.index
    return yaml.load(text, ProfileLoader)


def _restore_line(node: Any) -> yaml.Node:
    """YAML parses the line `echo node: $HOSTNAME` as a mapping with one key."""
    if not isinstance(node, yaml.MappingNode) or len(node.value) != 1:
        return node
    start: Any = node.start_mark
    end = node.value[0][1].end_mark
    return yaml.ScalarNode(ProfileLoader.DEFAULT_SCALAR_TAG, start.buffer[start.index : end.index])
