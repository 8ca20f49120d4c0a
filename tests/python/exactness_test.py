"""The same weights on every vector width, in both precisions, and `baton verify`."""

import json
import os
import shutil
import subprocess
import unittest
from unittest import mock

from same_bits import MODELS, weights_of, write_experiment
from support import BATON, ROOT, Workbench

UNSPLIT = ["--set=placement=[{device: server}]"]


class Widths(Workbench):
    def test_each_model_ends_with_the_same_weights_on_each_width(self):
        for model in MODELS:
            weights = {}
            for precision in ["float32", "bf16"]:
                write_experiment(self.folder, model, precision)
                self.train(f"{model}-{precision}", *UNSPLIT)
                weights[precision] = weights_of(self.folder / f"{model}-{precision}")
                for width in ["baseline", "avx2", "avx512"] + ["avx512_bf16"] * (precision == "bf16"):
                    with self.subTest(f"{model} {precision} {width}"), mock.patch.dict(os.environ, BATON_MAX_ISA=width):
                        self.train(f"{model}-{precision}-{width}")
                        self.assertTrue(weights_of(self.folder / f"{model}-{precision}-{width}") == weights[precision])
            self.assertTrue(weights["float32"] != weights["bf16"])

    def test_a_run_that_goes_on_with_another_width_stays_exact(self):
        self.train("run", "--set=train.epochs=1")
        with mock.patch.dict(os.environ, BATON_MAX_ISA="baseline"):
            self.train("run", "--resume")
        self.train("whole")
        self.assertTrue(self.summary("run")["exact"])
        self.assertTrue(weights_of(self.folder / "run") == weights_of(self.folder / "whole"))

    def test_a_misspelt_width_is_refused(self):
        with mock.patch.dict(os.environ, BATON_MAX_ISA="AVX2"):
            done = subprocess.run([BATON + "-agent", "selftest"], capture_output=True, text=True)
        self.assertRegex(done.stderr, "BATON_MAX_ISA is 'AVX2'.*avx2")

    def test_onednn_is_another_name_for_cpu(self):
        self.train("run", "--set=devices.server.backend=onednn")
        self.assertEqual(self.summary("run")["devices"]["server"]["backend"], "cpu")
        self.assertTrue(self.summary("run")["exact"])


class Bf16(Workbench):
    def test_it_follows_float32_and_plans_less_memory(self):
        write_experiment(self.folder, "cnn", "float32")
        larger = [*UNSPLIT, "--set=data.transforms.0.size=96", "--set=train.micro_batches=1", "--set=train.steps=2"]
        blocks = [{"type": "conv", "filters": 8, "kernel": 1}, "batch_norm", "relu"] * 8
        layers = [*blocks, "global_avg_pool", {"type": "dense", "units": 4}]
        for precision in ["float32", "bf16"]:
            self.train(
                precision,
                *larger,
                f"--set=models.net.layers={json.dumps(layers)}",
                f"--set=train.precision={precision}",
            )
        for wide, narrow in zip(self.lines("float32/metrics.jsonl"), self.lines("bf16/metrics.jsonl"), strict=True):
            self.assertAlmostEqual(wide["loss"], narrow["loss"], delta=0.01)
        wide, narrow = (self.summary(out)["devices"]["server"]["planned_bytes"] for out in ["float32", "bf16"])
        self.assertLess(narrow, 0.75 * wide)

    def test_another_precision_is_refused_by_name(self):
        output = self.train("run", "--set=train.precision=fp16", status=2)
        self.assertRegex(output, r"fp16[^\0]*bf16")


class Verify(Workbench):
    def setUp(self):
        super().setUp()
        write_experiment(self.folder, "cnn", "float32")

    def first_replayed(self):
        """The step after the older checkpoint. That is 5, unless the disk was too busy for the one of step 4."""
        older = min((self.folder / "run/checkpoints").glob("*.safetensors"))
        return int(older.stem.rpartition("-")[2]) + 1

    def spoil(self, step, tensor):
        """Changes one checksum in the log, as a device that computed a wrong value would have."""
        lines = self.lines("run/checksums.jsonl")
        for line in lines:
            if "tensors" in line:
                names = list(line["tensors"])
            elif line["step"] == step:
                at = 4 * names.index(tensor)
                digits = line["checksums"]
                line["checksums"] = f"{digits[:at]}{int(digits[at : at + 4], 16) ^ 1:04x}{digits[at + 4 :]}"
        (self.folder / "run/checksums.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    def test_a_sound_run_agrees_and_is_left_as_it_was(self):
        self.train("run")
        before = {path: path.read_bytes() for path in (self.folder / "run").rglob("*") if path.is_file()}
        self.assertIn(
            f"Steps {self.first_replayed()} to 6 give the same bits here, and so does the last checkpoint",
            self.baton("verify", "run"),
        )
        self.assertIn("Steps 1 to 6 ", self.baton("verify", "run", "--from-start"))
        self.assertIn("Steps 1 to 3 give the same bits here.", self.baton("verify", "run", "--from-start", "--steps=3"))
        self.assertEqual(
            {path: path.read_bytes() for path in (self.folder / "run").rglob("*") if path.is_file()}, before
        )

    def test_it_names_the_device_that_computes_otherwise(self):
        for device, tensor in {"phone": "activation#", "server": "the loss|error#"}.items():
            self.train(device, f"--set=devices.{device}.backend=eigen")
            output = self.baton("verify", device, "--from-start", status=1)
            self.assertRegex(
                output, rf"Step 1 is the first that differs here, in '?({tensor}).*\nThe device '{device}'"
            )

    def test_it_names_the_first_step_and_gradient_with_the_cuts_of_that_step(self):
        self.train("run", "--set=train.steps=2", "--set=train.lr_schedule=constant", *UNSPLIT)
        self.train("run", "--resume", "--set=train.lr_schedule=constant")
        self.assertIn("Steps 1 to 6 ", self.baton("verify", "run", "--from-start"))
        name = next(name for name in self.lines("run/checksums.jsonl")[0]["tensors"] if name.endswith("weight"))
        self.spoil(4, name)
        self.assertIn(
            f"Step 4 is the first that differs here, in the gradient of '{name}'.\nThe device 'phone' computed it.",
            self.baton("verify", "run", "--from-start", status=1),
        )

    def test_it_compares_the_last_checkpoint(self):
        self.train("run")
        self.train("other", "--set=seed=3")
        newest = max((self.folder / "run/checkpoints").glob("*.safetensors"))
        shutil.copy(self.folder / "other/checkpoints" / newest.name, newest)
        self.assertRegex(self.baton("verify", "run", status=1), "Step 6 is the first .* in the checkpoint")

    def test_it_replays_recoveries_bf16_and_clients(self):
        self.train("killed", "--set=train.precision=bf16", "--set=faults=[{at_step: 3, kill: phone}]")
        self.assertIn("Steps 1 to 6 ", self.baton("verify", "killed", "--from-start"))
        clients = [
            "--set=devices.phone.count=2",
            "--set=clients={scheme: splitfed_v1, partition: even, average_every: 2}",
            "--set=train.batch_size=8",
        ]
        self.train("clients", *clients)
        self.assertIn("Steps 1 to 6 ", self.baton("verify", "clients", "--from-start"))
        self.train("run", *clients, "--set=devices.phone.backend=eigen")
        said = self.baton("verify", "run", "--from-start", status=1)
        self.assertRegex(said, "A device of the group 'phone' computed it.\nThat need be no fault, .*eigen")

    def test_it_agrees_with_a_run_that_keeps_its_best_weights(self):
        self.train("run", "--set=data.validation=0.25", "--set=train.keep_best=true")
        self.assertIn("and so does the last checkpoint", self.baton("verify", "run", "--from-start"))

    def test_it_blames_nobody_for_a_schedule_that_was_stretched(self):
        self.train("run", "--set=train.steps=4")
        self.train("run", "--resume")
        self.assertIn("its learning rate followed the length", self.baton("verify", "run", "--from-start", status=2))
        self.assertIn("Steps 5 to 6 ", self.baton("verify", "run"))

    def test_it_says_why_a_run_cannot_be_replayed(self):
        self.assertIn("holds no run", self.baton("verify", ".", status=2))
        self.train("owned", "--set=data.device=phone", "--set=data.send=[label]")
        self.assertFalse((self.folder / "owned/checksums.jsonl").exists())
        self.assertIn("data or weights stay on its devices", self.baton("verify", "owned", status=2))
        self.train("run")
        log = self.folder / "run/checksums.jsonl"
        log.write_text(log.read_text().replace('"version":1', '"version":9'))
        self.assertIn("format version 9", self.baton("verify", "run", status=2))
        log.unlink()
        self.assertIn(f"has no checksums of step {self.first_replayed()}", self.baton("verify", "run", status=2))
        (self.folder / "x.npy").write_bytes((self.folder / "x.npy").read_bytes()[:-1] + b"!")
        self.assertIn("has changed", self.baton("verify", "run", status=2))

    def test_a_log_of_version_1_still_verifies(self):
        self.train("run")
        shutil.copy(ROOT / "tests/fixtures/checksums-1.jsonl", self.folder / "run/checksums.jsonl")
        self.assertIn("Steps 1 to 6 ", self.baton("verify", "run", "--from-start"))


if __name__ == "__main__":
    unittest.main()
