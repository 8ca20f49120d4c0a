"""Differential privacy through the real binaries. scripts/privacy-check compares with Opacus and dp-accounting."""

import json
import os
import shutil
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
from federation import RATE, ROUNDS, SIZES, Federation, as_matrix, gradient, read_tensors
from language import SPLIT, LanguageBench, tiny
from support import BATON, Workbench, differences_from_account, wait_for

# All samples are in the one lot, and the noise is too small to show.
NOISELESS = {"noise_multiplier": 1e-9, "delta": 1e-3}
PICTURES = [
    {"type": "conv", "filters": 4, "kernel": 3, "padding": "same"},
    {"type": "group_norm", "groups": 2},
    {"type": "relu", "name": "cut"},
    {"type": "conv", "filters": 32, "kernel": 3, "stride": 2, "groups": 2, "padding": 1},
    {"type": "max_pool", "kernel": 2},
    {"type": "conv", "filters": 24, "kernel": 2, "dilation": 2, "padding": 1, "name": "late"},
    "flatten",
    {"type": "dense", "units": 3},
]
TOKENS = [
    {"type": "embedding", "vocabulary": 5, "units": 16},
    {"type": "position_embedding", "length": 8},
    {"type": "layer_norm", "name": "cut"},
    {"type": "transformer", "heads": 2, "hidden": 32, "dropout": 0},
    {"type": "dense", "units": 2, "name": "late"},
    "flatten",
    {"type": "dense", "units": 3},
]
CUT = ["--set=devices={a: {threads: 1}, b: {threads: 2}}", "--set=placement=[{device: a, until: cut}, {device: b}]"]
U_SHAPED = [CUT[0], "--set=placement=[{device: a, until: cut}, {device: b, until: late}, {device: a}]"]


def dp(**keys):
    return f"--set=privacy.dp={json.dumps(keys)}"


class Private(Workbench):
    def use(self, layers, inputs):
        self.inputs, self.labels = inputs, np.arange(len(inputs)) % 3
        np.save(self.folder / "x.npy", inputs)
        np.save(self.folder / "y.npy", self.labels)
        experiment = {
            "data": {"train": {"arrays": {"input": "x.npy", "label": "y.npy"}}},
            "models": {"net": {"layers": layers}},
            "train": {"steps": 1, "batch_size": 8, "optimizer": {"type": "sgd", "lr": 1}},
        }
        (self.folder / "e.yaml").write_text(json.dumps(experiment))

    def use_pictures(self, count):
        self.use(PICTURES, np.random.default_rng(1).normal(size=(count, 2, 8, 8)).astype(np.float32))

    def weights(self, out):
        return np.concatenate([one.ravel() for one in read_tensors(self.folder / out / "net.safetensors").values()])

    def weights_after(self, out, *words):
        self.train(out, *words)
        return self.weights(out)


class Clipping(Private):
    def expect_clipped_mean(self):
        first = self.weights_after("first", "--set=train.optimizer.lr=0")
        gradients = []
        for index in range(len(self.inputs)):
            np.save(self.folder / "x1.npy", self.inputs[[index]])
            np.save(self.folder / "y1.npy", self.labels[[index]])
            alone = "--set=data.train.arrays={input: x1.npy, label: y1.npy}"
            gradients.append(first - self.weights_after(f"plain{index}", alone))
        norms = np.linalg.norm(gradients, axis=1)
        clip = float(np.median(norms))
        expected = np.mean(np.minimum(1, clip / norms)[:, None] * gradients, axis=0)
        for micro_batches in (1, 2, 3):
            words = [dp(**NOISELESS, clip=clip), f"--set=train.micro_batches={micro_batches}"]
            whole = self.weights_after(f"whole{micro_batches}", *words)
            np.testing.assert_allclose(first - whole, expected, atol=1e-5)
            np.testing.assert_allclose(self.weights_after(f"cut{micro_batches}", *words, *U_SHAPED), whole, atol=1e-7)

    def test_convolutions_and_normalisation(self):
        self.use_pictures(5)
        self.expect_clipped_mean()

    def test_embeddings_and_attention(self):
        self.use(TOKENS, np.random.default_rng(1).integers(0, 5, (5, 6)))
        self.expect_clipped_mean()


class Adapters(LanguageBench):
    def step(self, out, *words):
        self.train(out, "--set=train.steps=1", "--set=train.optimizer.lr=1", "--set=data.test=", *words)
        return np.concatenate([*tiny.read_tensors(self.folder / out / "net.safetensors").values()])

    def test_each_conversation_moves_lora_by_the_clip(self):
        conversations = [{"messages": messages} for messages in tiny.conversations()[:3]]
        words = ["--set=train.micro_batches=1", "--set=train.batch_size=3"]
        first, directions = self.step("first", "--set=train.optimizer.lr=0"), []
        for index, conversation in enumerate(conversations):
            self.write_chat([conversation])
            change = first - self.step(f"plain{index}", *words)
            directions.append(change / np.linalg.norm(change))
        self.write_chat(conversations)
        words += ["--set=train.optimizer.lr=1000", dp(**NOISELESS, clip=1e-3)]
        for out, cut in {"whole": [], "cut": SPLIT}.items():
            np.testing.assert_allclose(first - self.step(out, *words, *cut), np.mean(directions, axis=0), atol=1e-4)

    def test_packing_is_refused(self):
        words = [dp(noise_multiplier=1), "--set=data.train.pack=true"]
        self.assertIn("share a row", self.baton("check", "e.yaml", *words, status=2))

    def test_a_tied_weight_is_never_clipped_too_little(self):
        self.use("gpt2", {})
        self.write_chat([{"messages": tiny.conversations()[0]}])
        words = ["--set=train.optimizer.lr=1000", dp(**NOISELESS, clip=1e-3)]
        moved = np.linalg.norm(self.step("first", "--set=train.optimizer.lr=0") - self.step("run", *words))
        self.assertTrue(0.7 < moved < 1.0001, moved)


class Noise(Private):
    def test_it_has_the_stated_size_even_where_the_lot_is_empty_and_no_other_run_has_it(self):
        self.use_pictures(400)
        first = self.weights_after("first", "--set=train.optimizer.lr=0")
        # Over a third of the lots are empty. A sample moves a weight far less than the noise does.
        words = [dp(noise_multiplier=2, clip=0.01), "--set=train.batch_size=1", "--set=train.steps=25"]
        one, other = (self.weights_after(out, *words) - first for out in ("one", "other"))
        self.assertAlmostEqual(one.std() / (2 * 0.01 * 5), 1, delta=0.06)
        self.assertLess(abs(np.corrcoef(one, other)[0, 1]), 0.1)

    def test_lots_have_the_stated_mean_and_vary_as_poissons_do(self):
        # Each sample in a lot moves the bias by the clip, since all have the same gradient.
        self.use([{"type": "dense", "units": 2}], np.zeros((2000, 1), np.float32))
        np.save(self.folder / "y.npy", np.zeros(2000, np.int64))
        words = ["--set=train.batch_size=50", "--set=train.steps=300", dp(noise_multiplier=1e-9, clip=1e-4)]
        for out, owner in {"here": [], "owned": ["--set=data.device=a", "--set=devices={a: {}}"]}.items():
            self.train(out, *words, *owner)
            sizes = np.array([line["gradient_norm"] for line in self.lines(f"{out}/metrics.jsonl")]) * 50 / 1e-4
            np.testing.assert_allclose(sizes, sizes.round(), atol=0.01)
            self.assertAlmostEqual(sizes.mean(), 50, delta=2.5)
            self.assertAlmostEqual(sizes.std(), 7, delta=1.8)

    def test_a_sample_outside_the_lot_cannot_spoil_a_step(self):
        self.use([{"type": "dense", "units": 30}, {"type": "dense", "units": 3}], np.ones((2000, 4), np.float32))
        self.inputs[0] = 3e38
        np.save(self.folder / "x.npy", self.inputs)
        self.train("run", dp(noise_multiplier=1), "--set=train.batch_size=20", "--set=train.steps=20")
        # It is in one lot of a hundred.
        self.assertLess(self.summary("run")["skipped_steps"], 7)

    def test_a_crash_and_another_cut_change_neither_bits_nor_budget(self):
        self.use_pictures(64)
        words = [dp(noise_multiplier=1), "--set=train.optimizer.lr=0.01", "--set=train.micro_batches=2"]
        owner = ["--set=data.device=a", "--set=data.send=[label]"]
        for out, more in {"here": CUT, "owned": CUT + owner}.items():
            self.train(out, *words, *more, "--set=train.steps=2")
            copy = self.folder / f"{out}-copy"
            self.assertEqual(self.start(["cp", "-r", out, copy]).wait(), 0)
            self.train(out, *words, *more, "--resume", "--set=train.steps=12")
            kill = ["--set=faults=[{at_step: 7, kill: b}, {at_step: 7, start: b}]", "--set=recovery.checkpoint_every=4"]
            self.train(copy, *words, *more, *U_SHAPED, "--resume", "--set=train.steps=12", *kill)
            self.assertEqual(self.summary(copy)["recoveries"], 1)
            np.testing.assert_equal(self.weights(copy), self.weights(out))
            self.assertEqual(self.summary(copy)["privacy"], self.summary(out)["privacy"])


class Budget(Private):
    def setUp(self):
        super().setUp()
        self.use([{"type": "dense", "units": 3}], np.ones((1000, 2), np.float32))

    def test_epsilon_is_that_of_the_loss_distribution(self):
        self.train("run", "--set=train.batch_size=4", "--set=train.steps=3750", dp(noise_multiplier=1.3))
        # dp-accounting's PLD gives 0.8336.
        self.assertAlmostEqual(self.summary("run")["privacy"]["epsilon"], 0.835, delta=0.002)
        lines = self.lines("run/metrics.jsonl")
        self.assertEqual({line["loss"] for line in lines}, {None})
        self.assertLess(lines[0]["epsilon"], lines[-1]["epsilon"])

    def test_the_noise_is_found_and_a_longer_run_stops_at_the_budget(self):
        self.train("run", "--set=train.steps=50", dp(epsilon=1))
        self.assertAlmostEqual(self.summary("run")["privacy"]["epsilon"], 0.995, delta=0.005)
        said = self.baton("run", "run/experiment.yaml", "--resume", "--set=train.steps=500", "--metrics=127.0.0.1:0")
        self.assertIn("the budget is spent", said)
        self.assertLess(self.summary("run")["steps"], 53)
        self.assertLessEqual(self.summary("run")["privacy"]["epsilon"], 1)

    def test_the_account_lists_the_norms_and_the_lots(self):
        self.use_pictures(64)
        words = [dp(epsilon=3), *CUT, "--set=data.device=a", "--set=data.send=[label]", "--set=train.steps=4"]
        self.train("run", *words)
        account = json.loads(self.baton("check", "e.yaml", "--json", *words))
        self.assertEqual(differences_from_account(account, self.folder / "run"), [])
        kinds = {one["kind"] for link in account["links"] if link["to"] == "b" for one in link["tensors"]}
        self.assertLessEqual({"sample norms", "lot and noise key"}, kinds)

    def test_only_an_owner_elsewhere_is_safe_from_the_orchestrator(self):
        words = [dp(epsilon=3), "--set=data.device=a", "--set=data.shapes.train={input: [1000, 2], label: [1000]}"]
        for launch in ("local", "join"):
            said = self.baton("check", "e.yaml", *words, f"--set=devices.a.launch={launch}")
            self.assertEqual("does not hold against the orchestrator" in said, launch == "local")

    def test_what_would_void_the_guarantee_is_refused(self):
        self.use_pictures(64)
        table = "data.train={csv: table.csv, label: kind}"
        dense = "models.net.layers=[{type: dense, units: 3}]"
        for settings, words in (
            (["models.net.layers.1=batch_norm"], "use layer_norm or group_norm"),
            (["models.net.layers.6={type: softmax, axis: 0}", "models.net.layers.7=flatten"], "affect each other"),
            (["losses=[{type: cross_entropy}, {type: nopeek, prediction: net.cut}]"], "compares the samples"),
            (["losses=[{type: cross_entropy, class_weights: balanced}]"], "list the weights"),
            (["train.mixup=0.2"], "several gradients"),
            (["links.gradients=int8"], "one sample decides how others are rounded"),
            (["train.precision=bf16"], "bf16"),
            (["devices={a: {backend: cuda-tf32}}"], "may exceed its computed norm"),
            (["data.validation=0.2", "train.keep_best=true"], "scores of private data"),
            (["privacy.dp.delta=0.1"], "outright"),
            (["privacy.dp.unit=client"], "no clients"),
            ([table, dense], "means and deviations"),
            ([table, dense, "data.train.standardize=none"], "names of the classes"),
        ):
            with self.subTest(words):
                sets = [f"--set={one}" for one in settings]
                self.assertIn(words, self.baton("check", "e.yaml", dp(noise_multiplier=1), *sets, status=2))


class ReplaysThatMayDiffer(Private):
    LOSSY = (*CUT, "--set=links={activations: bf16, gradients: bf16}", "--set=train.optimizer.lr=0.01")
    KILL = ("--set=faults=[{at_step: 7, kill: b}, {at_step: 7, start: b}]", "--set=recovery.checkpoint_every=4")

    def setUp(self):
        super().setUp()
        self.use_pictures(64)

    def epsilon_of(self, steps):
        said = self.baton("check", "e.yaml", "--json", dp(noise_multiplier=1), f"--set=train.steps={steps}")
        return json.loads(said)["privacy"]["epsilon"]

    def test_they_are_charged_again(self):
        owner = ["--set=data.device=a", "--set=data.send=[label]"]
        for out, more in {"here": [], "owned": owner}.items():
            said = self.train(out, *self.LOSSY, *self.KILL, *more, dp(noise_multiplier=1), "--set=train.steps=12")
            summary = self.summary(out)
            # The kill may also have cut the checkpoint of step 4 off.
            again = summary["privacy"]["steps_charged_again"]
            self.assertIn(again, range(3, 8))
            self.assertIn(f"{again} step(s) draw afresh and are charged again", said)
            self.assertEqual((summary["steps"], summary["privacy"]["epsilon"]), (12, self.epsilon_of(12 + again)))

    def test_two_copies_of_a_run_draw_other_noise(self):
        words = [*self.LOSSY, dp(noise_multiplier=100)]
        first = self.weights_after("run", *words)
        shutil.copytree(self.folder / "run", self.folder / "copy")
        changes = [
            self.weights_after(out, *words, "--resume", "--set=train.steps=2") - first for out in ("run", "copy")
        ]
        self.assertLess(abs(np.corrcoef(*changes)[0, 1]), 0.1)
        self.assertNotIn("steps_charged_again", self.summary("run")["privacy"])

    def test_the_run_ends_when_they_have_used_the_budget_up(self):
        words = [*self.LOSSY, *self.KILL, dp(epsilon=3), "--set=train.steps=12"]
        words.append("--set=data.test={arrays: {input: x.npy, label: y.npy}}")
        said, summary = self.train("run", *words), self.summary("run")
        self.assertIn(f"the run ends with step {summary['steps']} of 12", said)
        self.assertEqual(summary["steps"] + summary["privacy"]["steps_charged_again"], 12)
        self.assertEqual((summary["stopped_early"], summary["test_samples"]), (True, 64))
        self.assertAlmostEqual(summary["privacy"]["epsilon"], 2.99, delta=0.01)
        self.assertIn("already finished", self.train("run", *words, "--resume"))

    def test_a_resumed_run_pays_for_what_the_disk_has_unless_it_repeats_that(self):
        words = [dp(noise_multiplier=1), "--set=train.optimizer.lr=0.01"]
        self.train("run", *words, "--set=train.steps=4")
        # As a crash leaves it, with ten steps reserved.
        shutil.copy(Path(__file__).parent.parent / "fixtures/draws-1.json", self.folder / "run/identity/draws")
        shutil.copytree(self.folder / "run", self.folder / "other")
        words += ["--resume", "--set=train.steps=12"]
        self.train("run", *words)
        self.assertEqual(self.summary("run")["privacy"]["epsilon"], self.epsilon_of(12))
        self.train("other", *words, "--set=devices={local: {backend: eigen}}")
        self.assertEqual(self.summary("other")["privacy"]["epsilon"], self.epsilon_of(18))
        (self.folder / "run/identity/draws").write_text('{"version": 1, "reserved": -1}')
        self.assertIn("is damaged", self.train("run", *words, "--set=train.steps=20", status=2))
        (self.folder / "run/identity/draws").unlink()
        self.assertIn("is missing", self.train("run", *words, "--set=train.steps=20", status=2))

    def test_steps_that_were_drawn_under_another_key_or_beyond_the_end_are_paid_for(self):
        words = [dp(noise_multiplier=1), "--set=train.optimizer.lr=0.01", "--set=recovery.checkpoint_every=4"]
        self.train("run", *words, "--set=train.steps=8")
        max((self.folder / "run/checkpoints").glob("*.safetensors")).unlink()
        shutil.copytree(self.folder / "run", self.folder / "shorter")
        (self.folder / "run/join-token").unlink()
        self.assertIn("another key", self.train("run", *words, "--resume", "--set=train.steps=10"))
        self.assertEqual(self.summary("run")["privacy"]["epsilon"], self.epsilon_of(14))
        self.train("shorter", *words, "--resume", "--set=train.steps=5")
        self.assertEqual(self.summary("shorter")["privacy"]["epsilon"], self.epsilon_of(8))

    @mock.patch.dict(os.environ, BATON_SIMULATED_GPU="")
    def test_lossy_links_and_a_gpu_keep_the_clip_and_the_noise(self):
        self.use_pictures(1)
        first = self.weights_after("first", "--set=train.optimizer.lr=0")
        for name, words in {"lossy": self.LOSSY[:-1], "gpu": ["--set=devices={a: {backend: cuda}}"]}.items():
            change = self.weights_after(name, *words, dp(**NOISELESS, clip=0.1)) - first
            self.assertAlmostEqual(np.linalg.norm(change), 0.1, delta=1e-5)
            change = self.weights_after(f"noisy-{name}", *words, dp(noise_multiplier=2, clip=0.1)) - first
            self.assertAlmostEqual(change.std(), 0.2, delta=0.015)


class Scores(Private):
    def scored(self, out, *words, **keys):
        test = "--set=data.test={arrays: {input: x.npy, label: y.npy}}"
        self.train(out, test, "--set=data.validation=0.25", dp(noise_multiplier=1, **keys), *words)
        return {name for line in self.lines(f"{out}/metrics.jsonl") for name in ("test", "validation") if name in line}

    def test_those_of_held_out_and_of_owned_data_are_withheld_unless_they_are_released(self):
        self.use_pictures(64)
        owner = ["--set=data.device=a", "--set=devices={a: {}}"]
        self.assertEqual(self.scored("here"), {"test"})
        self.assertEqual(self.scored("owned", *owner), set())
        self.assertEqual(self.scored("released", *owner, release_scores=True), {"test", "validation"})
        said = self.baton("check", "owned/experiment.yaml", "--json")
        self.assertIn("warning: the test data is not scored", said)
        account = json.loads(said[said.index("{\n") :])
        self.assertEqual(differences_from_account(account, self.folder / "owned"), [])


class Parties(Private):
    def test_two_draw_the_same_lots_of_their_common_rows(self):
        # Each sample has a value of its own, so its weight moves only in a step that has it.
        count, rng = 40, np.random.default_rng(1)
        order = rng.permutation(count + 5)
        files = {"ids": np.arange(count), "x": np.eye(count, dtype=np.float32), "y": np.zeros(count, np.int64)}
        files |= {"other_ids": order, "z": np.eye(count + 5, count, dtype=np.float32)[order]}
        for name, values in files.items():
            np.save(self.folder / f"{name}.npy", values)
        branch = {"type": "dense", "units": 2, "bias": False}
        layers = [branch | {"name": "theirs", "from": "other"}, branch | {"name": "ours", "from": "input"}]
        experiment = {
            "data": [
                {"device": "a", "train": {"arrays": {"id": "ids.npy", "input": "x.npy", "label": "y.npy"}}},
                {"device": "b", "unmatched": "drop", "train": {"arrays": {"id": "other_ids.npy", "other": "z.npy"}}},
            ],
            "models": {"net": {"layers": [*layers, {"type": "add", "from": ["theirs", "ours"]}]}},
            "train": {"steps": 1, "batch_size": 20, "optimizer": {"type": "sgd", "lr": 1}},
            "devices": {"a": {}, "b": {}},
            "placement": [{"device": "b", "until": "theirs"}, {"device": "a"}],
        }
        (self.folder / "e.yaml").write_text(json.dumps(experiment))
        first = self.weights_after("first", "--set=train.optimizer.lr=0")
        words = [dp(**NOISELESS, clip=0.01), "--metrics=127.0.0.1:0"]
        self.train("here", words[0])
        run = self.start(
            [BATON, "run", "e.yaml", "--out=apart", "--set=devices={a: {launch: join}, b: {launch: join}}", *words]
        )
        wait_for((self.folder / "apart/join-token").exists, "the token")
        for name in "ab":
            self.start([f"{BATON}-agent", "--join=@apart/join-token", f"--name={name}", f"--state={name}", "--data=."])
        self.assertEqual(run.wait(), 0)
        for out in ("here", "apart"):
            norms = np.linalg.norm((self.weights(out) - first).reshape(2, 2, count), axis=1)
            np.testing.assert_allclose(norms[0], norms[1], atol=1e-7)
            whole = np.linalg.norm(norms, axis=0)
            self.assertIn(np.count_nonzero(whole > 1e-6), range(3, count - 2))
            np.testing.assert_allclose(whole[whole > 1e-6], 0.01 / 20, rtol=1e-3)


class SamplesOfClients(Federation):
    def test_each_client_clips_each_of_its_samples(self):
        def clipped_turn(client, weights):
            each = [gradient(weights, x[None], y[None]) for x, y in zip(*self.data[client], strict=True)]
            return weights - RATE * sum(one * min(1, 0.5 / np.linalg.norm(one)) for one in each) / max(SIZES)

        weights, everyone = self.first, range(len(SIZES))
        for _ in range(ROUNDS):
            weights = self.mean(everyone, [clipped_turn(client, weights) for client in everyone])
        words = [dp(**NOISELESS, clip=0.5), f"--set=train.batch_size={max(SIZES)}"]
        for out, keys in {"run": {}, "workers": {"workers": 2}}.items():
            self.federate(out, *words, **keys)
            self.expect_weights(out, weights)

    def test_each_has_noise_of_its_own_whoever_reads_its_data(self):
        words = [dp(noise_multiplier=1000), "--set=train.batch_size=4", "--set=data.test="]
        words += ["--set=models.net={layers: [{type: dense, units: 500}]}", "--set=devices.c.count=4"]
        words += ["--set=data.train.arrays={input: x-4.npy, label: y-4.npy}"]
        for out, more in {"owned": [], "dealt": ["--set=data.device="]}.items():
            self.federate(out, *words, *more, rounds=1, partition="even", workers=1)
            weights = read_tensors(self.folder / out / "net.safetensors")
            deviation = np.concatenate([one.ravel() for one in weights.values()]).std()
            self.assertAlmostEqual(deviation / (RATE * 1000 / 4 / np.sqrt(4)), 1, delta=0.06)

    def test_epsilon_is_that_of_the_client_that_is_worst_off(self):
        def epsilon(*words):
            return json.loads(
                self.baton("check", "e.yaml", "--json", dp(noise_multiplier=2), "--set=data.test=", *words)
            )["privacy"]["epsilon"]

        alone = ["--set=clients=", "--set=devices=", f"--set=train.epochs={ROUNDS}"]
        each = [
            epsilon(*alone, f"--set=data={{train: {{arrays: {{input: x-{n}.npy, label: y-{n}.npy}}}}}}")
            for n in (0, 1, 2, 4)
        ]
        self.assertEqual(epsilon(), max(each))

    def test_a_round_is_charged_again_only_where_it_may_differ(self):
        words = [dp(noise_multiplier=2), "--set=train.optimizer.lr=0.01", "--set=data.test="]
        self.federate("run", *words, rounds=3)
        spent = self.summary("run")["privacy"]
        # As a crash in the fourth round leaves it.
        record = json.loads((self.folder / "run/identity/draws").read_text()) | {"reserved": 4, "repeatable_after": 3}
        (self.folder / "run/identity/draws").write_text(json.dumps(record))
        for out in ("older", "inexact"):
            shutil.copytree(self.folder / "run", self.folder / out)
        max((self.folder / "older/checkpoints").glob("*.safetensors")).unlink()
        for out, more, again in (
            ("run", [], None),
            ("older", [], 2),
            ("inexact", ["--set=devices.c.backend=eigen"], 1),
        ):
            self.federate(out, *words, *more, "--resume", rounds=5)
            self.assertEqual(self.summary(out)["privacy"].get("rounds_charged_again"), again)
            self.assertGreater(self.summary(out)["privacy"]["epsilon"], spent["epsilon"])
            spent = self.summary("run")["privacy"]

    def refresh(self, index, size):
        rng = np.random.default_rng([index, size])
        self.save(index, rng.normal(size=(size, 4)).astype(np.float32), rng.integers(0, 3, size))

    def test_new_data_draws_afresh_and_is_charged_again(self):
        words = [dp(noise_multiplier=2), "--set=train.optimizer.lr=0.01", "--set=data.test="]
        self.federate("run", *words, rounds=3)
        # As a crash in the fourth round leaves it.
        record = json.loads((self.folder / "run/identity/draws").read_text()) | {"reserved": 4, "repeatable_after": 3}
        (self.folder / "run/identity/draws").write_text(json.dumps(record))
        self.refresh(0, SIZES[0])
        self.federate("run", *words, "--resume", rounds=5)
        self.assertEqual(self.summary("run")["privacy"]["rounds_charged_again"], 1)

    def test_a_record_of_draws_from_before_a_sites_new_data_is_refused(self):
        words = [dp(noise_multiplier=2), "--set=data.test="]
        self.federate("run", *words, rounds=1)
        self.refresh(0, 9)
        self.federate("run", *words, "--resume", rounds=2)
        shutil.rmtree(self.folder / "run/checkpoints")
        (self.folder / "run/identity/draws").unlink()
        self.assertIn("older than the new data of 'c-0'", self.federate("run", *words, "--resume", rounds=3, status=2))

    def test_each_round_is_counted_with_the_size_that_a_site_had_then(self):
        words = [dp(noise_multiplier=2), "--set=data.test=", "--set=devices.c.count=2"]
        self.refresh(0, 400)
        epsilons = {}
        for out, sizes in {"small": (40, 40), "grown": (40, 400), "shrunk": (400, 40), "large": (400, 400)}.items():
            for rounds, size in zip((2, 4), sizes, strict=True):
                self.refresh(1, size)
                self.federate(out, *words, *["--resume"] * (rounds > 2), rounds=rounds)
            epsilons[out] = self.summary(out)["privacy"]["epsilon"]
        self.assertAlmostEqual(epsilons["grown"], epsilons["shrunk"], delta=1e-6)
        self.assertLess(1.5 * epsilons["large"], epsilons["grown"])
        self.assertLess(1.2 * epsilons["grown"], epsilons["small"])

    def test_a_site_that_shrinks_ends_the_run_at_its_budget(self):
        words = [dp(epsilon=2), "--set=data.test=", "--set=devices.c.count=2"]
        self.refresh(0, 400), self.refresh(1, 400)
        self.federate("run", *words, rounds=20)
        noise = self.summary("run")["privacy"]["noise_multiplier"]
        words[0] = dp(epsilon=2, noise_multiplier=noise)
        self.federate("cut", *words, rounds=2)
        self.refresh(1, 100)
        self.federate("cut", *words, "--resume", rounds=20)
        self.assertTrue(self.summary("cut")["stopped_early"])
        self.assertIn(len(self.rounds("cut")), range(4, 10))
        self.assertLessEqual(self.summary("cut")["privacy"]["epsilon"], 2)

    def test_a_site_that_has_grown_has_new_noise_for_each_batch_of_a_step(self):
        words = [dp(noise_multiplier=1000), "--set=train.batch_size=4", "--set=data.test=", "--set=devices.c.count=1"]
        words += ["--set=models.net={layers: [{type: dense, units: 500}]}"]
        weights = []
        for rounds, size in ((1, 4), (2, 36)):
            self.refresh(0, size)
            self.federate("run", *words, *["--resume"] * (rounds > 1), rounds=rounds)
            weights.append(
                np.concatenate([one.ravel() for one in read_tensors(self.folder / "run/net.safetensors").values()])
            )
        self.assertAlmostEqual((weights[1] - weights[0]).std() / (RATE * 1000 / 4 * np.sqrt(9)), 1, delta=0.06)

    def test_a_fraction_is_chosen_as_ever_and_can_sum_securely(self):
        for out, more in {"run": [], "secure": ["--set=privacy.secure_aggregation=true"]}.items():
            self.federate(out, dp(noise_multiplier=1), *more, fraction=0.4, rounds=8)
            self.assertEqual({len(clients) for clients in self.rounds(out)}, {2})

    def test_what_the_accountant_cannot_follow_is_refused(self):
        for keys in ({"scheme": "data_parallel"}, {"buffer": 2}, {"quorum": 2}):
            self.assertIn("cannot be had", self.federate("bad", dp(noise_multiplier=1), status=2, **keys))
        same = "--set=data.train.arrays={input: x-4.npy, label: y-4.npy}"
        self.assertIn("same samples", self.federate("bad", dp(noise_multiplier=1), same, "--set=data.test=", status=2))
        dealt = self.federate(
            "bad",
            dp(noise_multiplier=1),
            same,
            "--set=data.test=",
            status=2,
            partition={"type": "shards", "per_client": 1},
        )
        self.assertIn("deals by the labels", dealt)
        falling = [dp(noise_multiplier=1), "--set=train.lr_schedule=cosine"]
        self.federate("falling", *falling, rounds=2)
        self.assertIn("its length may change", self.federate("falling", *falling, "--resume", rounds=3, status=2))
        self.federate("run", dp(noise_multiplier=1), rounds=1)
        sources = json.loads((self.folder / "run/sources.json").read_text())
        del sources["client_sizes"]
        (self.folder / "run/sources.json").write_text(json.dumps(sources))
        self.save(0, self.data[0][0] + 1, self.data[0][1])
        self.assertIn("c-0", self.federate("run", dp(noise_multiplier=1), "--resume", rounds=2, status=2))


class Clients(Federation):
    def test_each_change_is_clipped_and_the_sum_is_divided_by_the_expected_number(self):
        self.federate("run", dp(**NOISELESS, unit="client", clip=0.3), fraction=0.3, rounds=30)
        weights = self.first
        for clients in self.rounds("run"):
            changes = [self.turn(client, weights) - weights for client in clients]
            weights = weights + sum(one * min(1, 0.3 / np.linalg.norm(one)) for one in changes) / (0.3 * len(SIZES))
        self.assertGreater(len({len(clients) for clients in self.rounds("run")}), 2)
        self.expect_weights("run", weights)

    def test_a_round_without_any_client_still_gets_its_noise(self):
        words = [dp(noise_multiplier=1, unit="client", clip=RATE), "--set=models.net.weights=", "--set=data.test="]
        self.federate("run", *words, fraction=1e-9, rounds=1)
        self.assertEqual(self.rounds("run"), [[]])
        self.assertGreater(as_matrix(read_tensors(self.folder / "run/net.safetensors")).std(), 1e6)

    def test_a_killed_orchestrator_changes_no_bit(self):
        words = [dp(epsilon=8, unit="client"), "--set=clients.rounds=30", "--set=clients.fraction=0.6"]
        slow = ["--out=run", "--metrics=127.0.0.1:0", "--set=devices.c.emulate.latency=20ms"]
        process = self.start([BATON, "run", "e.yaml", *words, *slow])
        wait_for(lambda: len(self.rounds("run")) >= 3, "rounds")
        process.kill()
        process.wait()
        self.assertEqual(self.start(["cp", "-r", "run", "copy"]).wait(), 0)
        self.train("run", *words, "--resume")
        self.train("copy", *words, "--resume", "--set=clients.workers=2")
        self.expect_same_bits("run", "copy")
        self.assertAlmostEqual(self.summary("run")["privacy"]["epsilon"], 7.98, delta=0.02)

    def test_a_round_that_clients_have_got_is_never_done_again(self):
        words = [dp(noise_multiplier=1, unit="client"), "--set=clients.rounds=3"]
        self.train("run", *words)
        max((self.folder / "run/checkpoints").glob("*.safetensors")).unlink()
        self.assertIn("would cancel", self.train("run", *words, "--resume", "--set=clients.rounds=4", status=2))

    def test_a_rule_that_gives_a_client_more_say_is_refused(self):
        said = self.federate("run", dp(epsilon=8, unit="client"), aggregate="median", status=2)
        self.assertIn("more say", said)


if __name__ == "__main__":
    unittest.main()
