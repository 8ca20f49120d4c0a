"""Real encoders, tuned for two steps, beside transformers and ONNX Runtime. See scripts/encoder-check."""

import csv
import json
import subprocess
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
import yaml
from PIL import Image
from safetensors.torch import save_file

BATON = Path(__file__).resolve().parents[2] / "build/bin/baton"
FIRST = ["What a lovely film.", "The battery died after two days, and the screen cracked!", "Naïve, déjà vu", "No."]
SECOND = ["It was good", "It broke.", "I have seen all this before, more often than I can count.", "Yes?"]
TRAIN = {"steps": 2, "batch_size": 2, "optimizer": {"type": "sgd", "lr": 0.0001}}


class Encoders(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def baton(self, *words):
        done = subprocess.run([BATON, *words], cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assertNotIn("warning", done.stdout + done.stderr)

    def tune(self, name, source, file):
        """Returns the logits of the run's model, which it also exports in both formats."""
        out = self.run_folder = self.folder / name.replace("/", "-")
        experiment = {"data": {"train": source}, "models": {"net": {"pretrained": name}}, "train": TRAIN}
        (self.folder / "e.yaml").write_text(json.dumps(experiment))
        self.baton("run", "e.yaml", f"--out={out}", "--metrics=127.0.0.1:0")
        self.baton("predict", out, f"--input={file}", "--output=logits.npy")
        self.exported = Path(f"{out}-exported")
        for output in (self.exported, "net.onnx"):
            self.baton("export", out, f"--output={output}")
        return np.load(self.folder / "logits.npy")

    def load(self, kind):
        model, faults = kind.from_pretrained(self.exported, output_loading_info=True)
        self.assertFalse(any(faults.values()), faults)
        return model

    def onnx_logits(self, values):
        return onnxruntime.InferenceSession(self.folder / "net.onnx").run(None, {"input": values.numpy()})[0]

    def sized_pictures(self):
        """As the last run has read them, from a model that hands its input on."""
        data = yaml.safe_load((self.run_folder / "experiment.yaml").read_text())["data"]
        save_file({"0.weight": torch.eye(3).view(3, 3, 1, 1)}, self.folder / "same.safetensors")
        layers = [{"type": "conv", "filters": 3, "kernel": 1, "bias": False}]
        experiment = {"data": data, "models": {"net": {"layers": layers, "weights": "same.safetensors"}}}
        experiment["losses"] = [{"type": "mse", "target": "input"}]
        (self.folder / "same.yaml").write_text(json.dumps(experiment))
        self.baton("run", "same.yaml", f"--out={self.run_folder}-same", "--metrics=127.0.0.1:0")
        self.baton("predict", f"{self.run_folder}-same", "--input=photos", "--output=pixels.npy")
        return torch.from_numpy(np.load(self.folder / "pixels.npy"))

    def test_sentences(self):
        with (self.folder / "pairs.csv").open("w", newline="") as file:
            csv.writer(file).writerows([("first", "second", "kind"), *zip(FIRST, SECOND, "xyzx", strict=True)])
        for name in [
            "google-bert/bert-base-uncased",
            "distilbert/distilbert-base-uncased",
            "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
            "FacebookAI/roberta-base",
            "sentence-transformers/all-MiniLM-L6-v2",
            "cross-encoder/ms-marco-MiniLM-L6-v2",
        ]:
            with self.subTest(name), torch.no_grad():
                source = {"csv": "pairs.csv", "text": ["first", "second"], "label": "kind"}
                ours = self.tune(name, source, "pairs.csv")
                model = self.load(transformers.AutoModelForSequenceClassification)
                self.assertEqual(model.config.id2label, dict(enumerate("xyz")))
                for origin in (name, self.exported):
                    tokenizer = transformers.AutoTokenizer.from_pretrained(origin)
                    tokens = tokenizer(FIRST, SECOND, padding=True, return_tensors="pt")
                    np.testing.assert_allclose(ours, model(**tokens).logits, atol=1e-4)
                np.testing.assert_allclose(ours, self.onnx_logits(tokens.input_ids), atol=1e-4)

    def test_pictures(self):
        rng = np.random.default_rng(0)
        files = [self.folder / f"photos/{'ab'[index // 2]}/{index}.png" for index in range(4)]
        for index, file in enumerate(files):
            file.parent.mkdir(parents=True, exist_ok=True)
            coarse = Image.fromarray(rng.integers(256, size=(6, 8, 3), dtype=np.uint8))
            coarse.resize((512, 256) if index % 2 else (384, 512), Image.BICUBIC).save(file)
        pictures = [Image.open(file).copy() for file in files]
        for name in ["google/vit-base-patch16-224", "facebook/dinov2-small"]:
            with self.subTest(name), torch.no_grad():
                ours = self.tune(name, {"images": "photos"}, "photos")
                model = self.load(transformers.AutoModelForImageClassification)
                processor = transformers.AutoImageProcessor.from_pretrained(self.exported)
                pixels = processor(pictures, return_tensors="pt").pixel_values
                own = transformers.AutoImageProcessor.from_pretrained(name)(pictures, return_tensors="pt").pixel_values
                self.assertLess((pixels - own).abs().mean(), 0.01)
                plain = self.sized_pictures()
                wanted = processor(pictures, do_normalize=False, return_tensors="pt").pixel_values
                self.assertLess((plain - wanted).abs().max(), 1.5 / 255)
                options = {"do_resize": False, "do_center_crop": False, "do_rescale": False}
                theirs = model(**processor(list(plain), return_tensors="pt", **options)).logits
                np.testing.assert_allclose(ours, theirs, atol=1e-3)
                np.testing.assert_allclose(self.onnx_logits(plain), theirs, atol=1e-3)


if __name__ == "__main__":
    unittest.main()
