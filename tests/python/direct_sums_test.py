"""The clients of data_parallel take their means among themselves, with the bits that the orchestrator would give."""

import json
import os
import signal
import subprocess
import unittest

import numpy as np
from replicas_test import EXPERIMENT as REPLICATED
from support import BATON, Workbench, differences_from_account, wait_for

EXPERIMENT = REPLICATED | {
    "train": {"epochs": 2, "batch_size": 8, "optimizer": "adam", "clip_norm": 0.5},
    "devices": {"c": {"count": 3, "threads": 1}},
    "recovery": {},
    # The clients have unequal numbers of batches, so some steps are without one of them.
    "clients": {"scheme": "data_parallel", "partition": {"type": "dirichlet", "alpha": 1}},
}
THROUGH = "--set=clients.sums=orchestrator"
U_SHAPE = [
    "--set=devices.server={threads: 1}",
    "--set=placement=[{device: c, until: early}, {device: server, until: late}, {device: c}]",
]


class DirectSums(Workbench):
    def setUp(self):
        super().setUp()
        rng = np.random.default_rng(1)
        labels = rng.integers(0, 3, 143)
        labels[::7] = -100
        np.save(self.folder / "x.npy", rng.normal(0, 1, (143, 1, 6, 6)).astype(np.float32))
        np.save(self.folder / "y.npy", labels)
        (self.folder / "e.yaml").write_text(json.dumps(EXPERIMENT))

    def kinds_between(self, out, sender, receiver):
        links = json.loads((self.folder / out / "links.json").read_text())["links"]
        own = [link for link in links if (link["from"], link["to"]) == (sender, receiver)]
        return {one["kind"] for link in own for one in link["tensors"]}

    def expect_the_orchestrators_bits(self, name, *words, direct=()):
        self.train(name, *words, *direct)
        self.train(f"{name}-through", *words, THROUGH)
        self.expect_same_bits(name, f"{name}-through")
        self.assertEqual(self.kinds_between(name, "c-0", "c-1"), {"partial sums", "total sums"})
        self.assertNotIn("gradient", self.kinds_between(name, "c-0", "(orchestrator)"))
        self.assertEqual(self.kinds_between(f"{name}-through", "c-0", "c-1"), set())
        check = [BATON, "check", "e.yaml", "--json", *words, *direct]
        account = json.loads(subprocess.check_output(check, cwd=self.folder))
        self.assertEqual(differences_from_account(account, self.folder / name), [])

    def test_each_form_of_the_gradients_gives_the_orchestrators_bits(self):
        for index, form in enumerate(
            ["fp32", "fp16", "{type: top_k, keep: 0.1}", "{type: threshold, threshold: 0.01}"]
        ):
            with self.subTest(form):
                self.expect_the_orchestrators_bits(f"run{index}", f"--set=clients.exchange={form}")

    def test_so_do_a_server_between_two_stages_and_a_part_of_the_clients(self):
        self.expect_the_orchestrators_bits("split", *U_SHAPE)
        self.expect_the_orchestrators_bits("some", "--set=clients.fraction=0.7", "--set=clients.average_every=2")

    def test_owners_send_each_other_gradients_only_if_the_experiment_asks(self):
        owned = ["--set=data.device=c", "--set=clients.partition=even"]
        self.expect_the_orchestrators_bits("asked", *owned, direct=["--set=clients.sums=direct"])
        self.train("usual", *owned)
        self.assertEqual(self.kinds_between("usual", "c-0", "c-1"), set())
        said = self.baton("check", "e.yaml", *owned, "--set=clients.sums=direct")
        self.assertIn("a slice of each client's own gradients", said)

    def test_a_client_with_a_fault_in_its_samples_is_dropped_alike(self):
        inputs = np.load(self.folder / "x.npy")
        inputs[50] = 3e38
        np.save(self.folder / "x.npy", inputs)
        # The residuals must move on once, though the step is averaged twice.
        words = ["--set=data.test=", "--set=clients.exchange={type: top_k, keep: 0.1}", "--set=clients.partition=even"]
        self.train("run", *words)
        self.train("through", *words, THROUGH)
        self.expect_same_bits("run", "through")
        self.assertEqual([len(line["missing"]) for line in self.events("round")], [1, 1])

    def test_a_client_that_is_killed_during_a_sum_is_dropped_and_the_round_goes_on(self):
        # Nearly all of each step is spent on the sums.
        words = ["--set=devices.c.emulate={bandwidth: 1Mbit}", "--set=train.epochs=3"]
        run = self.start([BATON, "run", "e.yaml", "--out=run", "--metrics=127.0.0.1:0", *words])
        wait_for(lambda: self.lines("run/metrics.jsonl"), "a step")
        os.kill(self.pid_of("c-1"), signal.SIGKILL)
        self.assertEqual(run.wait(), 0)
        self.assertEqual(len(self.events("planned")), 1)
        self.assertEqual(list(self.events("round")[-1]["clients"]), ["c-0", "c-2"])

    def test_a_run_may_change_its_sums_when_it_is_resumed(self):
        self.train("whole")
        self.train("run", THROUGH, "--set=train.epochs=1")
        self.train("run", "--resume")
        self.expect_same_bits("whole", "run")

    def test_sums_that_cannot_be_direct_are_refused_with_the_reason(self):
        cases = {
            "clients.scheme=fedavg": "only the scheme data_parallel",
            "clients.exchange=partial": "'exchange: partial'",
            "clients.workers=2": "a worker holds",
            "clients.deadline=1s": "'deadline'",
            "devices.c.count=129": "at most 128",
        }
        for setting, reason in cases.items():
            self.assertIn(
                reason, self.baton("check", "e.yaml", "--set=clients.sums=direct", f"--set={setting}", status=2)
            )


if __name__ == "__main__":
    unittest.main()
