"""Class weights, mixup, evaluations between epochs, and the commands on a run that has not finished."""

import json
import math
import signal
import unittest

from language import LanguageBench
from support import ENDLESS, MARKUP, Workbench, wait_for

ALONE = ["--set=devices=", "--set=placement="]
OWNED = [f"--set=data.device={MARKUP}", "--set=data.send=[label]"]


class RecipeBench(Workbench):
    def weights(self, out):
        return (self.folder / out / "net.safetensors").read_bytes()

    def losses(self, out):
        return [line["loss"] for line in self.lines(f"{out}/metrics.jsonl") if "lr" in line]

    def write_table(self, rows):
        (self.folder / "table.csv").write_text("x,kind\n" + "".join(f"{x},{kind}\n" for x, kind in rows))


class ClassWeights(RecipeBench):
    def setUp(self):
        super().setUp()
        self.write_table((index % 7, "aaaabbc"[index % 7]) for index in range(70))

    def weighted(self, weights):
        return f"--set=losses=[{{type: cross_entropy, class_weights: {weights}}}]"

    def test_a_list_names_and_balancing_mean_the_same_with_an_owner_too(self):
        listed = [7 / 12, 7 / 6, 7 / 3]
        self.train("list", self.weighted(listed))
        self.train("names", self.weighted(json.dumps(dict(zip("cba", listed[::-1], strict=True)))))
        self.train("balanced", self.weighted("balanced"))
        self.train("owned", self.weighted(listed), *OWNED)
        self.train("plain")
        self.assertEqual({self.weights(out) for out in ("names", "balanced", "owned")}, {self.weights("list")})
        self.assertNotEqual(self.weights("plain"), self.weights("list"))

    def test_they_do_not_weigh_the_accuracy(self):
        self.train("plain", "--set=train.optimizer.lr=0")
        self.train("weighted", "--set=train.optimizer.lr=0", self.weighted([5, 0.5, 2]))
        at_home = "--set=placement.1.device=" + MARKUP
        self.train("owned", "--set=train.optimizer.lr=0", self.weighted([5, 0.5, 2]), OWNED[0], at_home)
        plain, weighted, owned = (self.summary(out)["models"]["net"] for out in ("plain", "weighted", "owned"))
        self.assertEqual((owned["accuracy"], owned["loss"]), (weighted["accuracy"], weighted["loss"]))
        self.assertAlmostEqual(plain["accuracy"], weighted["accuracy"])
        self.assertNotAlmostEqual(plain["loss"], weighted["loss"], 3)

    def test_wrong_ones_are_refused(self):
        for weights, cause in [([1, 2], "2 values, for 3 classes"), ("{d: 1}", "'d'"), ([0, 0, 0], "are 0")]:
            self.assertIn(cause, self.baton("check", "e.yaml", self.weighted(weights), status=2))


class Mixup(RecipeBench):
    def test_inputs_and_labels_are_blended_alike_on_two_devices(self):
        """A line through all samples fits each blend of them only if their labels have the same shares."""
        self.write_table((index, 2 * index) for index in range(32))
        line = ["--set=models.net.layers=[{type: dense, units: 1, name: cut}, {type: reshape, shape: [1]}]"]
        line += ["--set=losses=[mse]", "--set=train.mixup=1", "--set=train.optimizer={type: sgd, lr: 0.1}"]
        line += ["--set=train.epochs=400", "--set=train.lr_schedule=linear", "--set=train.eval_every=400"]
        self.train("two", *line, *OWNED)
        self.assertLess(self.summary("two")["models"]["net"]["mean_absolute_error"], 0.01)
        self.assertGreater(min(self.losses("two")[-50:]), 0.01, "each blend misses both of its labels")
        self.train("one", *line, *ALONE)
        self.assertEqual(self.weights("one"), self.weights("two"))

    def test_what_cannot_be_blended_is_refused(self):
        self.assertIn("takes pictures", self.baton("check", "e.yaml", "--set=train.cutmix=1", status=2))
        said = self.baton("check", "e.yaml", "--set=train.mixup=1", "--set=train.micro_batches=32", status=2)
        self.assertIn("two or more", said)


class Evaluations(RecipeBench):
    def evaluated_steps(self, out):
        return [line["step"] for line in self.lines(f"{out}/metrics.jsonl") if "lr" not in line]

    def test_they_come_every_so_many_steps_and_change_no_bit(self):
        self.train("epochs")
        said = self.train("steps", "--set=train.eval_every=7", "--set=faults=[{at_step: 16, kill: server}]")
        self.assertEqual(self.evaluated_steps("steps"), [7, 14, 21, 28, 30])
        self.assertIn("Step 21/30", said)
        self.assertEqual(self.weights("steps"), self.weights("epochs"))

    def test_early_stopping_counts_them_and_can_watch_the_area_under_the_curve(self):
        stopping = "{eval_every: 2, watch: roc_auc, early_stopping: {patience: 2, min_delta: 1}, epochs: 5}"
        self.train("run", f"--set=train={stopping}", "--set=data.validation=0.2")
        self.assertEqual(self.summary("run")["steps"], 6)


class UnfinishedRun(RecipeBench):
    def test_the_commands_take_its_newest_checkpoint(self):
        process, _ = self.start_run(*ENDLESS, "--set=recovery.checkpoint_every=5")
        wait_for(lambda: self.events("checkpoint"), "a checkpoint")
        self.assertIn("checkpoint at step", self.baton("eval", "run"))
        process.send_signal(signal.SIGINT)
        process.wait()
        step = self.events("checkpoint")[-1]["step"]
        self.train("whole", f"--set=train.steps={step}", ENDLESS[0])
        self.assertIn(f"at step {step}", self.baton("export", "run", "--output=early.onnx"))
        for source in ("run", "whole", "early.onnx"):
            self.baton("predict", source, "--input=table.csv", f"--output={source}.npy")
            self.assertEqual((self.folder / f"{source}.npy").read_bytes(), (self.folder / "run.npy").read_bytes())
        scores = self.baton("eval", "run", "--json")
        loss = json.loads(scores[scores.index("{") :])["loss"]
        self.assertTrue(math.isclose(loss, self.summary("whole")["models"]["net"]["loss"]))
        self.assertIn("has not finished", self.baton("check", "e.yaml", "--set=models.net={run: run}", status=2))
        for file in (self.folder / "run/checkpoints").iterdir():
            file.unlink()
        self.assertIn("no checkpoint yet", self.baton("eval", "run", status=2))

    def test_a_run_that_was_made_longer_gives_its_checkpoint_but_stays_what_others_built_on(self):
        self.train("run", "--set=train.epochs=1")
        first = json.loads(self.baton("eval", "run", "--json"))["loss"]
        process, _ = self.start_run(*ENDLESS, "--resume", "--set=recovery.checkpoint_every=5")
        wait_for(lambda: self.events("checkpoint")[-1]["step"] > 10, "a later checkpoint")
        process.send_signal(signal.SIGINT)
        process.wait()
        self.assertIn(f"at step {self.events('checkpoint')[-1]['step']}", self.baton("eval", "run"))
        self.train("next", "--set=models.net={run: run}", "--set=train.optimizer.lr=0", *ALONE)
        self.assertEqual(self.summary("next")["models"]["net"]["loss"], first)


class UnfinishedLanguageRun(LanguageBench):
    def test_it_generates_and_exports_its_adapter(self):
        self.train("run")
        finished = self.generate("run")
        self.baton("export", "run", "--output=finished", "--format=peft")
        (self.folder / "run/net.safetensors").unlink()
        self.assertEqual(self.generate("run")["tokens"], finished["tokens"])
        self.baton("export", "run", "--output=early", "--format=peft")
        adapters = {(self.folder / out / "adapter_model.safetensors").read_bytes() for out in ("early", "finished")}
        self.assertEqual(len(adapters), 1)


if __name__ == "__main__":
    unittest.main()
