"""A workbench with a tiny language model, conversations, and an experiment that fine-tunes the one on the other."""

import json
import sys

from support import ROOT, Workbench

sys.path.append(str(ROOT / "tests/reference"))
import tiny_models as tiny

REFERENCES = json.loads((ROOT / "tests/reference/language.json").read_text())
LORA = {"lora": {"rank": 4, "alpha": 8}, "weights": "model/start.safetensors"}
SPLIT = [
    "--set=devices={a: {threads: 1}, b: {threads: 2}}",
    "--set=placement=[{device: a, until: model.layers.0}, {device: b}]",
]


class LanguageBench(Workbench):
    def setUp(self):
        super().setUp()
        self.write_chat([{"messages": messages} for messages in tiny.conversations()])
        self.use("llama")

    def write_chat(self, samples, name="chat.jsonl"):
        (self.folder / name).write_text("".join(json.dumps(sample) + "\n" for sample in samples))

    def use(self, family, keys=LORA):
        for old in (self.folder / "model").glob("*"):
            old.unlink()
        tiny.write_model(self.folder / "model", family)
        source = {"chat": "chat.jsonl", "sequence_length": 128}
        experiment = {
            "data": {"train": source, "test": source | {"limit": 6}},
            "models": {"net": {"pretrained": "model"} | keys},
            "train": {"steps": 10, "batch_size": 4, "micro_batches": 3, "shuffle": False},
        }
        experiment["train"]["optimizer"] = {"type": "sgd", "lr": 0.1}
        (self.folder / "e.yaml").write_text(json.dumps(experiment))

    def change_json(self, file, **changes):
        path = self.folder / "model" / file
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    def losses(self, out):
        return [line["loss"] for line in self.lines(f"{out}/metrics.jsonl") if "loss" in line and "lr" in line]

    def weights(self, out):
        return (self.folder / out / "net.safetensors").read_bytes()

    def generate(self, source, *words, prompt=tiny.PROMPT):
        said = self.baton("generate", source, f"--prompt={prompt}", "--max-tokens=16", "--json", *words)
        return json.loads(said.split("\n")[-2])

    def assert_near(self, ours, theirs, within=1e-4):
        self.assertEqual(len(ours), len(theirs))
        self.assertLess(max(abs(a - b) for a, b in zip(ours, theirs, strict=True)), within, (ours, theirs))
