"""A stage on several devices gives the bits of one, and sends what `check` lists."""

import json
import os
import shutil
import signal
import subprocess
import unittest
from itertools import groupby

import numpy as np
from memory_test import MEASURES_MEMORY
from support import BATON, Workbench, differences_from_account, wait_for

SOURCE = {"arrays": {"input": "x.npy", "label": "y.npy"}}
EXPERIMENT = {
    "seed": 1,
    # The last batch of an epoch has fewer micro-batches than there are replicas.
    "data": {"train": SOURCE, "test": SOURCE},
    "models": {
        "net": {
            "layers": [
                {"type": "conv", "filters": 4, "kernel": 3},
                "batch_norm",
                {"type": "relu", "name": "early"},
                "flatten",
                "dropout",
                {"type": "dense", "units": 24},
                {"type": "relu", "name": "late"},
                {"type": "dense", "units": 3},
            ]
        }
    },
    "train": {"epochs": 2, "batch_size": 47, "micro_batches": 19, "optimizer": "adam", "clip_norm": 0.5},
    "devices": {
        name: {"threads": 1, "emulate": {"slowdown": by}} for name, by in zip("abcde", (1, 2, 1, 3, 1.5), strict=True)
    },
    "recovery": {"checkpoint_every": 3},
}
ALONE = ["--set=devices={a: {threads: 1}}", "--set=placement=[{device: a}]"]
CLIENTS = "devices.site={count: 2, threads: 1};placement=[{device: site, until: early}, {devices: [a, b]}]"


class Replicas(Workbench):
    def setUp(self):
        super().setUp()
        rng = np.random.default_rng(1)
        np.save(self.folder / "x.npy", rng.normal(0, 1, (143, 1, 6, 6)).astype(np.float32))
        np.save(self.folder / "y.npy", rng.integers(0, 3, 143))
        (self.folder / "e.yaml").write_text(json.dumps(EXPERIMENT))

    def losses(self, out):
        return [(line.get("loss"), line.get("test")) for line in self.lines(f"{out}/metrics.jsonl")]

    def expect_bits_of_one(self, out, *words):
        if not (self.folder / "one").exists():
            self.train("one", *words, *ALONE)
        self.expect_same_bits("one", out)
        self.assertEqual(self.losses(out), self.losses("one"))
        self.assertTrue(self.summary(out)["exact"])

    def sent(self, out):
        links = json.loads((self.folder / out / "links.json").read_text())["links"]
        return {(link["from"], link["to"], one["kind"]) for link in links for one in link["tensors"]}

    def test_any_number_of_unequal_replicas_gives_the_bits_of_one_device(self):
        for names in ("a", "ab", "abc", "abcde"):
            with self.subTest(names):
                self.train(names, f"--set=placement=[{{devices: [{', '.join(names)}]}}]")
                self.expect_bits_of_one(names)
                summing = {sender for sender, _, kind in self.sent(names) if kind == "total sums"}
                self.assertEqual(summing, set(names) if len(names) > 1 else set())

    def test_replicas_in_a_pipeline_give_those_bits_and_replay_on_single_devices(self):
        ways = {
            "first": "{devices: [a, b], until: early}, {device: c}",
            "middle": "{device: a, until: early}, {devices: [b, c, d], until: late}, {device: a}",
            "both": "{devices: [a, b], until: late}, {devices: [c, d, a]}",
        }
        for name, stages in ways.items():
            with self.subTest(name):
                self.train(name, f"--set=placement=[{stages}]")
                self.expect_bits_of_one(name)
        self.baton("verify", "both")
        self.baton("eval", "both")
        self.baton("predict", "both", "--input=x.npy", "--output=answers.npy")

    def expect_bits_of_one_server(self, name, first, settings):
        words = [f"--set={setting}" for setting in settings.split(";")]
        for out, devices in ((f"{name}-one", "a"), (name, "a, b, c")):
            words.append(f"--set=placement=[{{device: {first}, until: early}}, {{devices: [{devices}]}}]")
            self.train(out, *words)
        self.expect_same_bits(f"{name}-one", name)
        self.assertEqual(self.losses(name), self.losses(f"{name}-one"))
        self.assertIn("total sums", {kind for _, _, kind in self.sent(name)})

    def test_a_replicated_server_gives_its_clients_the_bits_of_one(self):
        schemes = {
            "copies": "{scheme: splitfed_v1, proximal: 0.1, partition: even}",
            "turns": "{scheme: splitfed_v2, min_clients: 2, partition: even}",
            "gradients": "{scheme: data_parallel, partition: even}",
            "chunks": "{scheme: data_parallel, exchange: partial, partition: even}",
        }
        for name, clients in schemes.items():
            with self.subTest(name):
                self.expect_bits_of_one_server(
                    name, "site", f"{CLIENTS};data.device=site;data.send=[label];clients={clients}"
                )

    def test_replicas_keep_the_bits_of_the_asynchronous_pipeline(self):
        self.expect_bits_of_one_server("run", "d", "train.pipeline=async;train.clip_norm=")

    def test_replicas_add_the_same_noise_though_one_has_no_micro_batch(self):
        private = ["--set=models.net.layers.1=relu", "--set=privacy.dp={noise_multiplier: 1}"]
        private += ["--set=devices.a.emulate.slowdown=1000", "--set=placement=[{device: b}]"]
        # With so few micro-batches, 'a' would have to be half as fast as the others to get one.
        private += ["--set=train={steps: 5, batch_size: 47, micro_batches: 3}", "--set=data.test="]
        # The noise follows from a secret in the run's folder.
        self.train("one", *private, "--set=train.steps=2")
        shutil.copytree(self.folder / "one", self.folder / "run")
        self.train("one", *private, "--resume")
        self.train("run", *private, "--resume", "--set=placement=[{devices: [a, b, c]}]")
        self.expect_same_bits("one", "run")
        self.assertIn(("a", "b", "total sums"), self.sent("run"))
        self.assertNotIn(("a", "b", "partial sums"), self.sent("run"))

    def test_what_crosses_is_what_check_lists_and_one_replica_uploads(self):
        words = [
            "--set=devices={a: {threads: 1}, b: {count: 2, threads: 1, emulate: {slowdown: 20}}}",
            "--set=data={device: a, send: [label], train: {arrays: {input: x.npy, label: y.npy}, limit: 96}}",
            "--set=train={epochs: 2, batch_size: 48, micro_batches: 12}",
            "--set=placement=[{device: a, until: early}, {devices: b}]",
        ]
        self.train("run", *words)
        account = json.loads(subprocess.check_output([BATON, "check", "e.yaml", "--json", *words], cwd=self.folder))
        self.assertEqual(self.summary("run")["stages"][1]["devices"], ["b-0", "b-1"])
        self.assertEqual(
            {sender for sender, _, kind in self.sent("run") if kind == "weights"}, {"(orchestrator)", "a", "b-0"}
        )
        self.assertEqual(differences_from_account(account, self.folder / "run"), [])
        self.assertIn("gradients and running statistics of a few", self.baton("check", "e.yaml", *words))

    def test_a_replica_that_is_killed_during_the_sum_changes_no_bit(self):
        # Its slices take so long that the others spend nearly all of each step waiting for them.
        words = ["--set=placement=[{devices: [a, b, c]}]", "--set=devices.b.emulate={bandwidth: 1Mbit}"]
        longer = "--set=train.epochs=20"
        run = self.start([BATON, "run", "e.yaml", "--out=run", "--metrics=127.0.0.1:0", *words, longer])
        wait_for(lambda: self.lines("run/metrics.jsonl"), "a step")
        os.kill(self.pid_of("b"), signal.SIGKILL)
        self.assertEqual(run.wait(), 0)
        self.assertEqual(self.summary("run")["recoveries"], 1)
        self.expect_bits_of_one("run", longer)

    def test_the_last_replica_goes_on_alone_and_the_others_return(self):
        words = [
            "--set=devices={a: {threads: 1}, b: {threads: 1}}",
            "--set=placement=[{devices: [a, b]}]",
            "--set=faults=[{at_step: 2, kill: a}]",
        ]
        self.train("run", *words, "--set=train.epochs=1")
        self.train("run", *words[:2], "--resume")
        # A plan is made once more if the broken link is heard of before the death.
        plans = groupby(line["stages"][0].get("devices") for line in self.events("planned"))
        self.assertEqual([devices for devices, _ in plans], [["a", "b"], None, ["a", "b"]])
        self.expect_bits_of_one("run")

    def test_a_fault_in_one_replicas_samples_skips_the_step_on_all(self):
        inputs = np.load(self.folder / "x.npy")
        inputs[50] = 3e38
        np.save(self.folder / "x.npy", inputs)
        self.train("run", "--set=data.test=", "--set=placement=[{devices: [a, b, c]}]")
        self.assertEqual(self.summary("run")["skipped_steps"], 2)
        self.expect_bits_of_one("run", "--set=data.test=")

    def test_what_cannot_be_replicated_is_refused_with_the_reason(self):
        cases = {
            "train.micro_batches=1": "set train.micro_batches to 2",
            "train.pipeline=async;train.clip_norm=;placement=[{devices: [a, b], until: late}, {device: a}]": "no other",
            f"{CLIENTS};clients.scheme=relay": "set clients.min_clients to 2",
            f"{CLIENTS};clients.scheme=splitfed_v1;privacy.secure_aggregation=true": "on its own disk",
            f"{CLIENTS};clients.scheme=splitfed_v1;placement.1.devices=site": "clients are no replicas",
            "data.device=a": "'a' owns data",
            "placement.0.keep_weights=true": "cannot keep its weights",
            "placement.0.device=c": "the first of them",
            "placement.0.devices=[a, a]": "listed twice",
            "placement.0.devices=[]": "has no device",
            "placement.0.devices=[a, f]": "unknown device 'f'",
            "models.net.layers.4={type: noise, std: 1, clip: 1}": "one device's secret",
        }
        for settings, reason in cases.items():
            words = [f"--set={setting}" for setting in ["placement=[{devices: [a, b]}]", *settings.split(";")]]
            self.assertIn(reason, self.baton("check", "e.yaml", *words, status=2))

    def test_what_a_lossy_cut_rounds_does_not_depend_on_the_deal(self):
        lossy = "--set=links={activations: int8, gradients: bf16}"
        self.train("shared", lossy, "--set=placement=[{devices: [a, b], until: early}, {device: a}]")
        self.train("apart", lossy, "--set=placement=[{device: b, until: early}, {device: a}]")
        self.expect_same_bits("shared", "apart")
        self.baton("verify", "shared", "--from-start")

    def test_a_slow_stage_behind_replicas_stays_within_its_planned_memory(self):
        layers = "[flatten, {type: dense, units: 200000, name: cut}, tanh, {type: dense, units: 3}]"
        np.save(self.folder / "x.npy", np.load(self.folder / "x.npy")[:, :, :1, :1])
        words = [
            f"--set=models.net.layers={layers}",
            "--set=data.test=",
            "--set=train={steps: 2, batch_size: 128, micro_batches: 32, optimizer: sgd}",
            "--set=devices={r: {count: 3, threads: 1}, z: {threads: 1, memory: 1GiB, emulate: {slowdown: 5}}}",
            "--set=placement=[{devices: r, until: cut}, {device: z}]",
        ]
        self.train("run", *words)
        last = self.summary("run")["devices"]["z"]
        if MEASURES_MEMORY:
            self.assertLess(last["peak_rss_bytes"], last["planned_peak_bytes"])
        self.assertIn(
            "memory is limited", self.baton("check", "e.yaml", *words, "--set=devices.z.memory=80MiB", status=2)
        )

    def test_sent_changes_come_nearer_to_float32_than_int4_alone_does(self):
        words = [
            "--set=devices={a: {threads: 1}, b: {threads: 1}}",
            "--set=placement=[{device: a, until: early}, {device: b}]",
            "--set=train={epochs: 6, batch_size: 143, shuffle: false, optimizer: {type: sgd, lr: 0.001}}",
        ]
        changes = "--set=links={activations: int4, send_changes: true}"
        ways = {"float32": [], "int4": ["--set=links.activations=int4"], "changes": [changes]}
        errors = {}
        for name, links in ways.items():
            self.train(name, *words, *links)
            pairs = zip(self.losses(name), self.losses("float32"), strict=True)
            errors[name] = [abs(own[0] - exact[0]) for own, exact in pairs if own[1] is None]
        self.assertEqual(errors["changes"][0], errors["int4"][0])
        self.assertLess(sum(errors["changes"][2:]), sum(errors["int4"][2:]) / 5)
        check = [BATON, "check", "e.yaml", "--json", *words, changes]
        account = json.loads(subprocess.check_output(check, cwd=self.folder))
        self.assertEqual(differences_from_account(account, self.folder / "changes"), [])
        refused = self.baton("check", "e.yaml", *words, changes, "--set=train.pipeline=async", status=2)
        self.assertIn("in the same order", refused)

    def test_plan_says_what_another_device_and_faster_links_would_give(self):
        # A pipeline hides whatever does not limit it, so each change needs a run that it limits.
        limits = {"one_more_device": "slowdown: 1000, bandwidth: 5Mbit", "faster_links": "bandwidth: 50kbit"}
        for change, limit in limits.items():
            devices = f"--set=devices={{d: {{count: 2, threads: 1, emulate: {{{limit}}}}}}}"
            plan = json.loads(subprocess.check_output([BATON, "plan", "e.yaml", "--json", devices], cwd=self.folder))
            self.assertLess(plan["what_if"][change]["predicted_step_s"], plan["predicted_step_s"], change)


if __name__ == "__main__":
    unittest.main()
