#!/usr/bin/env python3
"""Lists where the types in the argo-events rules differ from those of a release of argo-events.

Give it the release's api/jsonschema/schema.json. It exits with 1 if anything differs. It needs PyYAML.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

SPECS = {
    "nats": "EventBusSpec",
    "jetstream": "EventBusSpec",
    "eventsource": "EventSourceSpec",
    "sensor": "SensorSpec",
}
# The rules mount whatever has one of these types, so a plain map with the same fields would not do.
REFERENCES = {"SecretKeySelector": "secret", "ConfigMapKeySelector": "configMap"}
# Go reads these from text or from a number, whatever the schema says of them.
FREE_FORM = {"Amount", "Int64OrString", "IntOrString", "K8SResource", "Quantity", "Resource"}

Schema = dict[str, Any]


@dataclass
class Comparison:
    """One rule's types, and the definitions that they are compared with."""

    types: dict[str, Any]
    definitions: dict[str, Schema]

    def differences(self, path: str, ours: Any, theirs: Schema, seen: frozenset[tuple[int, str]]) -> Iterator[str]:
        """Yields what differs at and below one field. `seen` ends the walk where a type holds itself."""
        full_name = theirs.get("$ref", "").rpartition("/")[2]
        name = full_name.rpartition(".")[2]
        if name in REFERENCES and ours not in (REFERENCES[name], "any"):
            yield f"{path}: needs the type `{REFERENCES[name]}`, to be mounted"
            return
        while isinstance(ours, str) and ours in self.types:
            ours = self.types[ours]
        if ours in ("any", "quantity") or name in FREE_FORM or name and (id(ours), name) in seen:
            return
        theirs, seen = self.definitions.get(full_name, theirs), seen | {(id(ours), name)}
        our_type = "array" if isinstance(ours, list) else "object" if isinstance(ours, dict) else ours
        if our_type != theirs.get("type", "object"):
            yield f"{path}: is {theirs.get('type', 'object')} in the release, and {our_type} in the rule"
        elif isinstance(ours, list):
            yield from self.differences(f"{path}[]", ours[0], theirs["items"], seen)
        elif isinstance(ours, dict):
            yield from self.of_fields(path, ours, theirs, seen)

    def of_fields(self, path: str, ours: Schema, theirs: Schema, seen: frozenset[tuple[int, str]]) -> Iterator[str]:
        """Yields what differs in a map, whose keys may be fixed or free."""
        fields = dict(theirs.get("properties", {}))
        if "additionalProperties" in theirs:
            fields["*"] = theirs["additionalProperties"]
        for key in sorted(fields.keys() | ours.keys()):
            if key not in fields:
                if key != "*":
                    yield f"{path}.{key}: is not in the release"
            elif key in ours or "*" in ours:
                yield from self.differences(f"{path}.{key}", ours.get(key, ours.get("*")), fields[key], seen)
            else:
                kind = fields[key].get("$ref", "").rpartition(".")[2] or fields[key].get("type")
                yield f"{path}.{key}: is not in the rule ({kind})"


def types_of(folder: Path, rule: str) -> dict[str, Any]:
    """Returns a rule's `vars.types`, with the library's if it merges those."""
    own: dict[str, Any] = yaml.safe_load((folder / f"{rule}.yaml").read_bytes())["spec"]["vars"]["types"]
    if own.pop("$merge", None) is None:
        return own
    library = yaml.safe_load((folder / "argo-events.yaml").read_bytes())
    return {**library["spec"]["templates"]["types"]["template"], **own}


def compare(folder: Path, definitions: dict[str, Schema]) -> Iterator[str]:
    """Yields one line for each difference."""
    for rule, spec in SPECS.items():
        names = [name for name in definitions if name.endswith(f".{spec}")]
        if not names:
            raise ValueError(f"the schema has no {spec}: give argo-events' api/jsonschema/schema.json")
        comparison = Comparison(types_of(folder, rule), definitions)
        yield from comparison.differences(f"{rule}: spec", "spec", {"$ref": names[0]}, frozenset())


def main() -> int:
    """Runs the command, and returns its exit code."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("schema", type=Path, help="the release's JSON Schema")
    parser.add_argument("--rules", type=Path, default=Path(__file__).parent.parent / "rules", help="the rules' folder")
    arguments = parser.parse_args()
    try:
        lines = list(compare(arguments.rules, json.loads(arguments.schema.read_bytes()).get("definitions", {})))
    except (OSError, ValueError, yaml.YAMLError) as error:
        parser.exit(2, f"error: cannot compare with {arguments.schema}: {error}\n")
    print("\n".join(lines) or "The rules know every field of this release, and no other.")
    return 1 if lines else 0


if __name__ == "__main__":
    sys.exit(main())
