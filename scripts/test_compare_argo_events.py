"""Runs the comparison on small rules and a small schema."""

import tempfile
import unittest
from pathlib import Path

import yaml

from compare_argo_events import SPECS, compare, types_of

TEXT = {"type": "string"}
DEFINITIONS = {
    **{f"io.{spec}": {"properties": {"hooks": {"additionalProperties": {"$ref": "#/d/io.Hook"}}}} for spec in SPECS.values()},
    "io.Hook": {
        "properties": {
            "url": TEXT,
            "tags": {"type": "array", "items": TEXT},
            "token": {"$ref": "#/d/io.SecretKeySelector"},
            "fallback": {"$ref": "#/d/io.Hook"},
        }
    },
    "io.SecretKeySelector": {"properties": {"name": TEXT}},
}
HOOK = {"url": "string", "tags": ["string"], "token": "secret", "fallback": "hook"}


def differences(hook):
    with tempfile.TemporaryDirectory() as folder:
        for rule in SPECS:
            types = {"spec": {"hooks": {"*": "hook"}}, "secret": {"name": "string"}, "hook": hook if rule == "sensor" else HOOK}
            Path(folder, f"{rule}.yaml").write_text(yaml.safe_dump({"spec": {"vars": {"types": types}}}))
        return list(compare(Path(folder), DEFINITIONS))


class Comparing(unittest.TestCase):
    def test_the_same_types_have_no_differences(self):
        self.assertEqual(differences(HOOK), [])

    def test_each_kind_of_difference_is_listed(self):
        self.assertEqual(
            differences({"tags": ["integer"], "token": {"name": "string"}, "fallback": "hook", "old": "string"}),
            [
                "sensor: spec.hooks.*.old: is not in the release",
                "sensor: spec.hooks.*.tags[]: is string in the release, and integer in the rule",
                "sensor: spec.hooks.*.token: needs the type `secret`, to be mounted",
                "sensor: spec.hooks.*.url: is not in the rule (string)",
            ],
        )

    def test_the_bundled_rules_have_their_types_where_the_script_looks(self):
        for rule in SPECS:
            self.assertLessEqual({"spec", "secret"}, types_of(Path(__file__).parent.parent / "rules", rule).keys())
