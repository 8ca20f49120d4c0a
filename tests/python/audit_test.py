"""`baton audit` finds what a cut is known to reveal, and no more. `predict --at` gives a cut as it is sent."""

import json
import unittest

import numpy as np
from federation import read_tensors
from support import Workbench

CUT = [{"device": "phone", "until": "cut"}, {"device": "server"}]
WIDE = [{"type": "dense", "units": 32, "name": "cut"}, "relu", {"type": "dense", "units": 2}]
# An owner would refuse to send its input with nothing but noise on it.
UNOWNED = ["--set=data={train: {arrays: {input: x.npy, label: y.npy}}}"]


class Audited(Workbench):
    def setUp(self):
        super().setUp()
        self.rng = np.random.default_rng(1)

    def use(self, layers, inputs, labels=None, **more):
        np.save(self.folder / "x.npy", inputs)
        np.save(self.folder / "y.npy", np.arange(len(inputs)) % 2 if labels is None else labels)
        experiment = {
            "data": {"device": "phone", "send": ["label"], "train": {"arrays": {"input": "x.npy", "label": "y.npy"}}},
            "models": {"net": {"layers": layers}},
            "train": {"steps": 1, "optimizer": {"type": "sgd", "lr": 0.1}},
            "devices": {"phone": {"threads": 1}, "server": {"threads": 1}},
            "placement": CUT,
        }
        (self.folder / "e.yaml").write_text(json.dumps(experiment | more))

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def audit(self, *words, out="run"):
        """By the layer before each cut."""
        return {cut["after"]: cut for cut in json.loads(self.baton("audit", out, "--json", *words))["cuts"]}

    def unexplained(self, cut, field="input"):
        return cut["inputs"][field]["error"] / cut["inputs"][field]["guess_error"]


class Inputs(Audited):
    def test_a_linear_cut_gives_away_as_many_directions_as_it_has(self):
        self.use([WIDE[0], {"type": "dense", "units": 2, "name": "thin"}, *WIDE[1:]], self.normal(3000, 8))
        self.train("run")
        cuts = self.audit()
        self.assertEqual([name for name, cut in cuts.items() if cut["is_used"]], ["cut"])
        self.assertAlmostEqual(cuts["cut"]["inputs"]["input"]["guess_error"], 1, delta=0.06)
        self.assertLess(self.unexplained(cuts["cut"]), 1e-4)
        self.assertAlmostEqual(self.unexplained(cuts["thin"]), 6 / 8, delta=0.04)
        self.assertEqual(list(self.audit("--at=thin")), ["cut", "thin"])

    def test_what_no_linear_decoder_finds_is_found(self):
        # Two numbers tell eight kinds of sample apart, though a linear decoder explains only two sevenths.
        kinds = np.eye(8, dtype=np.float32)[self.rng.integers(0, 8, 3000)]
        self.use([WIDE[0] | {"units": 2}, *WIDE[1:]], kinds)
        self.train("run")
        self.assertLess(self.unexplained(self.audit("--at=cut")["cut"]), 0.05)

    def test_a_decoder_that_cannot_do_its_best_says_so(self):
        self.use([WIDE[0] | {"units": 600}, *WIDE[1:]], self.normal(300, 512))
        self.train("run")
        self.assertEqual(self.audit("--at=cut")["cut"]["inputs"]["input"]["weak_because"], "too few samples")
        self.assertIn("weak: too few samples", self.baton("audit", "run", "--at=cut"))

    def test_noise_and_codecs_count(self):
        self.use([{"type": "noise", "clip": 100, "std": 1, "name": "cut"}, *WIDE[1:]], self.normal(3000, 8))
        self.train("run", *UNOWNED)
        self.assertAlmostEqual(self.unexplained(self.audit()["cut"]), 0.5, delta=0.05)
        self.use(WIDE, self.normal(3000, 8), links={"activations": {"type": "top_k", "keep": 0.02}})
        self.train("sparse")
        self.assertGreater(self.unexplained(self.audit(out="sparse")["cut"]), 0.3)

    def test_pictures_with_more_pixels_than_samples_are_rebuilt_by_patches(self):
        conv = {"type": "conv", "filters": 16, "kernel": 2, "stride": 2, "name": "cut"}
        self.use([conv, "relu", "global_avg_pool", WIDE[2]], self.rng.integers(0, 256, (60, 3, 48, 32), np.uint8))
        self.train("run")
        self.assertLess(self.unexplained(self.audit()["cut"]), 1e-3)

    def test_tokens_are_recovered_even_if_the_decoder_never_saw_them(self):
        embedding = {"type": "embedding", "vocabulary": 3000, "units": 16}
        layers = [embedding, WIDE[0], {"type": "mean", "name": "pooled"}, WIDE[2]]
        self.use(layers, self.rng.integers(0, 3000, (100, 6)))
        self.train("run")
        cuts = self.audit()
        self.assertEqual(cuts["cut"]["inputs"]["input"], {"tokens_recovered": 1, "tokens_guessed": 0})
        self.assertIsNone(cuts["pooled"]["inputs"]["input"])

    def test_only_the_report_has_samples_and_only_its_owner_can_read_it(self):
        self.use(WIDE, np.full((50, 8), 417, np.float32) + self.normal(50, 8) / 100)
        self.train("run", "--set=train.optimizer.lr=0")
        said = self.baton("audit", "run")
        self.assertIn("lower bound", said)
        self.assertNotIn("417, 417", said + self.baton("audit", "run", "--json"))
        self.assertIn("417, 417", (self.folder / "run/audit.html").read_text())
        self.assertEqual((self.folder / "run/audit.html").stat().st_mode & 0o077, 0)


class Labels(Audited):
    def test_a_rare_label_shows_in_the_norm_and_any_label_in_the_direction(self):
        for out, share in {"rare": 0.1, "even": 0.5}.items():
            self.use(WIDE, self.normal(3000, 8), (self.rng.random(3000) < share).astype(np.int64))
            self.train(out, "--set=train.steps=200")
            labels = self.audit(out=out)["cut"]["labels"]
            self.assertGreater(labels["auc_by_direction"], 0.99)
            self.assertAlmostEqual(labels["auc_by_norm"], 1 if out == "rare" else 0.55, delta=0.1)

    def test_every_cut_has_its_errors_whatever_the_layout(self):
        conv = {"type": "conv", "filters": 4, "kernel": 2}
        block = {"type": "transformer", "heads": 2, "hidden": 8}
        layers = [conv | {"name": "cut"}, conv, "tokens", block, block, "flatten", WIDE[2]]
        self.use(layers, self.normal(200, 1, 5, 5))
        self.train("run")
        areas = [cut["labels"]["auc_by_direction"] for cut in self.audit().values()]
        self.assertEqual(len(areas), 5)
        self.assertGreater(min(areas), 0.9)


class Custody(Audited):
    def test_kept_weights_come_from_their_share(self):
        self.use(WIDE, self.normal(500, 8), placement=[CUT[0] | {"keep_weights": True}, CUT[1]])
        self.train("run", "--set=train.steps=4", "--set=recovery.checkpoint_every=2")
        self.assertIn("--kept FILE", self.baton("audit", "run", status=2))
        *_, older, newest = sorted(self.folder.glob("run/agents/**/shares/*/*.safetensors"))
        self.assertIn("not the one that the run ended with", self.baton("audit", "run", f"--kept={older}", status=2))
        self.assertLess(self.unexplained(self.audit(f"--kept={newest}")["cut"]), 1e-4)

    def test_clients_and_parties(self):
        devices = {"phone": {"count": 20}, "server": {}}
        self.use(WIDE, self.normal(200, 8), devices=devices, clients={"scheme": "splitfed_v1", "workers": 1})
        for out, words in {"same": [], "dealt": ["--set=clients.partition=even"]}.items():
            self.train(out, *words)
            self.assertEqual(json.loads(self.baton("audit", out, "--json"))["known_samples"], 177)

        np.save(self.folder / "ids.npy", np.arange(200))
        np.save(self.folder / "turned.npy", np.arange(200)[::-1].copy())
        data = [
            {"device": "phone", "train": {"arrays": {"id": "turned.npy", "input": "x.npy"}}},
            {"device": "server", "train": {"arrays": {"id": "ids.npy", "own": "x.npy", "label": "y.npy"}}},
        ]
        layers = [WIDE[0] | {"from": "input"}, {"type": "concat", "from": ["cut", "own"]}, WIDE[2]]
        self.use(layers, self.normal(200, 8), data=data)
        self.train("vertical")
        cut = self.audit(out="vertical")["cut"]
        self.assertEqual(list(cut["inputs"]), ["input"])
        self.assertLess(self.unexplained(cut), 1e-4)
        self.assertGreater(cut["labels"]["auc_by_direction"], 0.99)

    def test_what_cannot_be_audited_says_why(self):
        self.use(WIDE, self.normal(10, 8))
        self.train("run")
        for word, reason in {
            "--samples=100": "at least 16 samples",
            "--at=cot": "'cut'",
            "--at=2": "last layer",
            "--set=devices.phone.launch=join": "another machine",
        }.items():
            self.assertIn(reason, self.baton("audit", "run", word, status=2))


class Tensors(Audited):
    def at(self, tensor, source="run"):
        self.baton("predict", source, "--input=x.npy", "--output=at.npy", f"--at={tensor}")
        return np.load(self.folder / "at.npy")

    def test_a_cut_has_its_codec_and_another_layer_none(self):
        inputs = self.normal(70, 8)
        self.use(WIDE, inputs, links={"activations": "fp16"})
        self.train("run")
        weights = read_tensors(self.folder / "run/net.safetensors")
        plain = inputs @ weights["cut.weight"].reshape(32, 8).T + weights["cut.bias"]
        np.testing.assert_allclose(self.at("1"), np.maximum(plain, 0), atol=1e-5)
        sent = self.at("cut")
        np.testing.assert_allclose(sent, plain, atol=2e-3)
        np.testing.assert_equal(sent, sent.astype(np.float16))
        self.assertIn(".npy", self.baton("predict", "run", "--input=x.npy", "--output=a.csv", "--at=cut", status=2))

        self.baton("export", "run", "--output=net.onnx")
        np.testing.assert_allclose(self.at("cut/Gemm0", "net.onnx"), plain, atol=1e-5)

    def test_each_batch_and_each_call_has_noise_of_its_own(self):
        self.use([{"type": "noise", "clip": 1, "std": 2, "name": "cut"}, *WIDE[1:]], np.zeros((500, 8), np.float32))
        self.train("run", *UNOWNED)
        both = np.concatenate([self.at("cut"), self.at("cut")])
        self.assertAlmostEqual(both.std(), 2, delta=0.1)
        self.assertEqual(len(np.unique(both, axis=0)), 1000)


if __name__ == "__main__":
    unittest.main()
