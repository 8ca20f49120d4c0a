"""The schema against the parser, which lists what it takes wherever it meets an unknown word."""

import json
import re
import unittest

import jsonschema
import yaml
from language import tiny
from support import EXPERIMENT, ROOT, Workbench

UNKNOWN = "zzzzzzzzzzzz"
TABLE = EXPERIMENT["data"]["train"]
TEACHER = {"models.teacher": {"layers": [{"type": "dense", "units": 3}], "frozen": True}, "placement": None}
CLIENTS = {
    "devices": {"clients": {"count": 2}},
    "placement": [{"device": "clients"}],
    "clients": {"scheme": "data_parallel"},
}
PROMPTED = {
    "data": {"train": {"chat": "prompts.jsonl"}},
    "models": {"teacher": {"pretrained": "model", "frozen": True}, "net": {"pretrained": "model"}},
    "losses": [{"type": "kd", "top_k": 2}],
    "placement": None,
}
SOURCES = ["arrays", "coco", "images", "voc", "csv", "text", "tokens", "cifar10", "cifar100", "supplied"]
# For each definition: the paths at which the parser reads it, each with the settings that get it there.
PLACES = {
    "experiment": [("", {})],
    "data": [
        ("data", {}),
        ("data", {"data.device": "server"}),
        ("data.0", {"data": [{"device": "server", "train": TABLE}] * 2}),
    ],
    "source": [("data.train", {"data.train": {kind: "table.csv"}}) for kind in SOURCES]
    + [("data.train", {"data.train": {"chat": "table.csv"}, "data.tokenizer": "."})],
    "statistics": [("data.train.standardize.x", {})],
    "shapes": [("data.shapes", {"data.device": "server"})],
    "transform": [("data.transforms.0", {"data.transforms": [{}]})],
    "model": [("models.net", {}), ("models.mean", {"models.mean.average.of": "net"})],
    "lora": [("models.net.lora", {})],
    "cache": [("models.teacher.cache", TEACHER)],
    "answers": [("models.teacher.answers", PROMPTED)],
    "on_policy": [("losses.0.on_policy", {"losses": [{"type": "kd"}]})],
    "average": [("models.mean.average", {})],
    "init": [("models.net.init", {})],
    "layer": [("models.net.layers.0", {"models.net.layers.0": {}})],
    "loss": [("losses.0", {"losses": [{}]})],
    "train": [("train", {})],
    "optimizer": [("train.optimizer", {"train.optimizer": {}})],
    "parameter_group": [("train.optimizer.groups.0", {"train.optimizer": {"type": "adam", "groups": [{}]}})],
    "schedule": [("train.lr_schedule", {})],
    "pipeline": [("train.pipeline", {})],
    "early_stopping": [("train.early_stopping", {"data.validation": 0.2})],
    "phase": [("phases.0", {"phases": [{}]})],
    "phase_model": [("phases.0.models.net", {"phases": [{}]})],
    "device": [("devices.server", {})],
    "emulation": [("devices.server.emulate", {})],
    "stage": [("placement.0", {})],
    "links": [("links", {})],
    "codec": [("links.activations", {})],
    "clients": [("clients", CLIENTS)],
    "partition": [("clients.partition", CLIENTS)],
    "exchange": [("clients.exchange", CLIENTS)],
    "server_optimizer": [("clients.server_optimizer", CLIENTS)],
    "aggregate": [("clients.aggregate", CLIENTS)],
    "privacy": [("privacy", {})],
    "dp": [("privacy.dp", {})],
    "secure_aggregation": [("privacy.secure_aggregation", CLIENTS | {"clients": {"scheme": "fedavg"}})],
    "recovery": [("recovery", {})],
    "fault": [("faults.0", {"faults": [{}]})],
}
# Where a key with a fixed choice is read, if not in the first place of its definition.
CHOICES = {
    "unmatched": (
        "data.0",
        {"data": [{"device": name, "train": TABLE | {"id": "id"}} for name in EXPERIMENT["devices"]]},
    ),
    "missing": ("data.train", {}),
    "standardize": ("data.train", {}),
    "channels": ("data.train", {"data.train": {"arrays": {"input": str(ROOT / "tests/fixtures/run-1/x.npy")}}}),
    "decimal": ("data.train", {}),
    "unit": ("data.train", {"data.train": {"text": "table.csv", "sequence_length": 4}}),
}


class Schema(Workbench):
    def setUp(self):
        super().setUp()
        self.schema = json.loads(self.baton("schema"))
        tiny.write_model(self.folder / "model", "llama")
        (self.folder / "prompts.jsonl").write_text('{"prompt": "why"}')
        (self.folder / "tokenizer.json").write_text('{"model": {"vocab": {"a": 0}, "merges": []}}')

    def offered(self, settings):
        words = [f"--set={path.lstrip('.')}={json.dumps(value)}" for path, value in settings.items()]
        output = self.baton("check", "e.yaml", *words, status=2)
        self.assertRegex(output, f"(?s)unknown [^\n]*'{UNKNOWN}'.*choose from ")
        return set(re.findall("'([^']+)'", output.partition("choose from")[2]))

    def expect_keys(self, keys, places):
        found = [self.offered(settings | {f"{path}.{UNKNOWN}": 1}) for path, settings in places]
        self.assertEqual(set(keys), set().union(*found))

    def test_keys_types_and_choices_are_the_parsers(self):
        plain = {"any", "text", "integer", "number", "boolean"}
        definitions = {"experiment": self.schema} | {
            k: v for k, v in self.schema["definitions"].items() if k not in plain
        }
        self.assertEqual(set(definitions), set(PLACES))
        for name, definition in definitions.items():
            path, settings = PLACES[name][0]
            with self.subTest(name):
                if "anyOf" in definition:
                    words, typed = definition["anyOf"]
                    self.assertEqual(set(words["enum"]), self.offered(settings | {f"{path}.type": UNKNOWN}))
                    for case in typed["allOf"]:
                        for word in case["if"]["properties"]["type"]["enum"]:
                            with self.subTest(word):
                                self.expect_keys(
                                    case["then"]["properties"], [(path, settings | {f"{path}.type": word})]
                                )
                    continue
                self.expect_keys(definition["properties"], PLACES[name])
                for key, entry in definition["properties"].items():
                    if "enum" in entry["anyOf"][0]:
                        where, more = (path, settings) if name == "dp" else CHOICES.get(key, (path, settings))
                        self.assertEqual(
                            set(entry["anyOf"][0]["enum"]), self.offered(more | {f"{where}.{key}": UNKNOWN})
                        )

    def test_it_takes_the_examples_and_a_filled_in_experiment(self):
        jsonschema.Draft7Validator.check_schema(self.schema)
        self.train("run")
        for file in [*(ROOT / "configs").rglob("*.yaml"), self.folder / "run/experiment.yaml"]:
            with self.subTest(file.name):
                jsonschema.validate(yaml.safe_load(file.read_text()), self.schema)

    def test_it_finds_mistakes(self):
        for change in (
            {"trian": {}},
            {"train": {"epochs": "many"}},
            {"train": {"optimizer": {"type": "adam", "momentum": 0.9}}},
            {"models": {"net": {"layers": ["rellu"]}}},
            {"devices": {"phone": {"launch": "adb"}}},
        ):
            self.assertFalse(jsonschema.Draft7Validator(self.schema).is_valid(EXPERIMENT | change), change)


if __name__ == "__main__":
    unittest.main()
