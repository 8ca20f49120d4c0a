"""With secure aggregation the result is the plain mean, and the orchestrator has nothing of a single client."""

import json
import re
import shutil
import subprocess
import unittest

import numpy as np
import sites_test
from federation import ROUNDS, SIZES, Federation, read_tensors
from support import BATON, ROOT, differences_from_account, wait_for

SECURE = "--set=privacy.secure_aggregation=true"
MOMENTUM = "--set=train.optimizer.momentum=0.9"
SPLIT = [
    "--set=models.net={layers: [{type: dense, units: 6}, batch_norm, {type: tanh, name: cut},"
    " {type: dense, units: 3}]}",
    "--set=devices.server={threads: 1}",
    "--set=data.send=[label]",
    "--set=placement=[{device: c, until: cut}, {device: server}]",
]
EVERYONE = list(range(len(SIZES)))


def expect_close(folder, one, other):
    first, second = (read_tensors(folder / out / "net.safetensors") for out in (one, other))
    for name, values in first.items():
        np.testing.assert_allclose(values, second[name], atol=2e-5, err_msg=name)


class Means(Federation):
    def follow(self, rounds):
        weights = self.first
        for clients in rounds:
            weights = self.mean(clients, [self.turn(client, weights) for client in clients])
        return weights

    def test_each_scheme_gives_its_plain_weights_and_sends_what_check_lists(self):
        ways = {
            "fedavg": ["--set=clients={scheme: fedavg, rounds: 3, proximal: 0.1, server_optimizer: yogi}"],
            "splitfed_v1": [*SPLIT, "--set=clients.scheme=splitfed_v1"],
            "splitfed_v2": [*SPLIT, "--set=clients.scheme=splitfed_v2"],
        }
        for name, own in ways.items():
            # Batch normalisation of four samples would magnify any rounding at the usual rate.
            words = [*own, "--set=train.optimizer.lr=0.03", "--set=clients.final_model=false"]
            with self.subTest(name):
                self.train(f"plain-{name}", MOMENTUM, *words)
                self.train(name, MOMENTUM, SECURE, *words)
                expect_close(self.folder, name, f"plain-{name}")
                self.assertTrue(self.summary(name)["exact"])
                check = [BATON, "check", "e.yaml", "--json", MOMENTUM, SECURE, *words]
                account = json.loads(subprocess.check_output(check, cwd=self.folder))
                self.assertEqual(differences_from_account(account, self.folder / name), [])

    def test_a_dropout_leaves_the_mean_of_the_others(self):
        self.train("run", SECURE, "--set=faults=[{kill: c-2, at_step: 5}]")
        rounds = self.rounds("run")
        self.assertEqual((rounds[0], rounds[-1]), (EVERYONE, [0, 1, 3, 4]))
        self.expect_weights("run", self.follow(rounds))

    def test_a_resumed_run_finds_the_optimizer_state_on_the_clients(self):
        self.train("whole", SECURE, MOMENTUM, *SPLIT, "--set=clients.scheme=splitfed_v1")
        for more in ("--set=clients.rounds=2", "--resume"):
            self.train("run", SECURE, MOMENTUM, *SPLIT, "--set=clients.scheme=splitfed_v1", more)
        self.expect_same_bits("whole", "run")
        self.baton("eval", "run")

    def test_the_rest_of_a_round_that_was_cut_short_is_a_sum_of_its_own(self):
        by_steps = [SECURE, "--set=clients.rounds="]
        self.train("run", *by_steps, "--set=train.steps=1")
        self.train("run", *by_steps, "--set=train.steps=4", "--resume")
        self.assertEqual(self.rounds("run"), [EVERYONE, [1, 2, 3, 4]])

    def test_a_client_whose_gradients_are_all_skipped_does_not_count_towards_the_threshold(self):
        inputs, labels = self.data[0]
        self.save(0, np.full_like(inputs, 3e38), labels)
        two = ["--set=devices.c.count=2", "--set=recovery.wait=1s"]
        self.assertIn("none of its gradients was finite", self.federate("run", SECURE, *two, rounds=1, status=1))
        self.assertEqual(self.rounds("run"), [])

    def test_old_optimizer_state_is_removed_and_lost_state_is_named(self):
        self.federate("run", SECURE, MOMENTUM, rounds=20)
        (turns,) = self.folder.glob("run/agents/c-0/**/turns")
        self.assertLessEqual(len(list(turns.iterdir())), 4)
        shutil.rmtree(turns)
        said = self.federate("run", SECURE, MOMENTUM, "--resume", rounds=21)
        self.assertIn("optimizer's state has stayed on this device", said)
        self.assertEqual(self.rounds("run")[-1], [1, 2, 3, 4])

    def test_a_replay_waits_for_the_clients_that_the_others_have_unmasked_it_with(self):
        self.federate("run", SECURE, rounds=2)
        shutil.copytree(self.folder / "run/checkpoints", self.folder / "saved")
        self.federate("run", SECURE, "--resume", rounds=3)
        weights = (self.folder / "run/net.safetensors").read_bytes()
        shutil.rmtree(self.folder / "run/checkpoints")
        (self.folder / "saved").rename(self.folder / "run/checkpoints")
        (self.folder / "run/summary.json").unlink()
        away = ["--set=faults=[{kill: c-2, at_step: 9}]", "--set=recovery.wait=1s", "--resume"]
        said = self.federate("run", SECURE, *away, rounds=3, status=1)
        self.assertIn("'c-2' did not return", said)
        self.assertIn("refuse to do so without it", said)
        self.federate("run", SECURE, "--resume", rounds=3)
        self.assertEqual((self.folder / "run/net.safetensors").read_bytes(), weights)

    def test_a_change_beyond_the_range_is_counted_and_reported(self):
        said = self.federate("run", SECURE, "--set=train.optimizer.lr=30", rounds=1)
        turns = [self.turn(client, self.first, rate=30) - self.first for client in EVERYONE]
        clipped = int((np.abs(turns) > 8).sum())
        self.assertIn(f"has clipped {clipped} change(s)", said)
        self.assertEqual(self.summary("run")["privacy"]["secure_aggregation"]["clipped_values"], clipped)

    def test_private_clients_clip_their_own_changes(self):
        self.train("run", SECURE, "--set=privacy.dp={noise_multiplier: 1e-9, clip: 0.2, unit: client}")
        weights = self.first
        for _ in range(ROUNDS):
            changes = [self.turn(client, weights) - weights for client in EVERYONE]
            weights = weights + np.mean([change * min(1, 0.2 / np.linalg.norm(change)) for change in changes], axis=0)
        self.expect_weights("run", weights)

    def test_whatever_would_show_one_client_is_refused(self):
        dp = "privacy.dp={noise_multiplier: 1, unit: client}"
        cases = {
            "clients.scheme=relay": "go to the next",
            "clients.scheme=data_parallel": "each step's gradients",
            "clients.aggregate=median": "each client's weights",
            "clients.control_variates=true": "each client's weights",
            "clients.buffer=2": "not known ahead",
            "clients.workers=2": "secrets of many",
            "clients.control=alone": "sums nothing",
            "clients.fraction=0.2": "only one client",
            "clients.quorum=2": "below its threshold of 3",
            "clients.quorum=3;clients.fraction=0.8": "comes late",
            "privacy.secure_aggregation={threshold: 2}": "from 3 to 5",
            "privacy.secure_aggregation={threshold: 5};clients.average_every=1": "have samples in round 1",
            "clients.scheme=splitfed_v1;devices.server={threads: 1}": "write a placement",
            f"{dp};clients.fraction=0.8": "by chance",
            f"{dp};clients.scheme=splitfed_v1": "whole model",
        }
        for settings, reason in cases.items():
            words = [f"--set={setting}" for setting in settings.split(";")]
            self.assertIn(reason, self.baton("check", "e.yaml", SECURE, *words, status=2))
        statement = self.baton("check", "e.yaml", SECURE)
        self.assertIn("no single client's", statement)
        self.assertNotIn("optimizer's state", statement.split("What each party learns")[1])


class Sites(sites_test.Sites):
    def stored(self):
        return b"".join(file.read_bytes() for file in (self.folder / "run").rglob("*") if file.is_file())

    def test_sites_pool_their_statistics_and_keep_their_state_through_a_dropout_and_a_resume(self):
        one_round = "--set=clients.rounds=1"
        self.finish("north", "south", "west", words=[one_round])
        plain = self.stored()
        (self.folder / "run").rename(self.folder / "plain")
        self.finish("north", "south", "west", words=[SECURE, one_round])
        expect_close(self.folder, "run", "plain")
        states = [read_tensors(file) for file in self.folder.glob("*/state/shares/*/turns/*")]
        marks = [values.tobytes() for state in states for values in state.values() if values.size == 16]
        self.assertEqual(len(marks), 6)

        run = self.listen(SECURE, *sites_test.ENDLESS, "--resume")
        agents = [self.join(site) for site in ("north", "south", "west")]
        wait_for(lambda: len(self.events("round")) > 2, "rounds")
        agents[1].kill()
        self.wait_for_round(north=48, west=80)
        self.stop(run)
        self.assertEqual([mark in plain for mark in marks], [True] * 6)
        self.assertEqual([mark in self.stored() for mark in marks], [False] * 6)
        logs = [file.read_text() for file in self.folder.glob("north/state/runs/*/log.jsonl")]
        (log,) = (log for log in logs if "masked statistics" in log)
        self.assertNotIn('"statistics"', log)
        self.assertNotIn("with their optimizer state", log)

    def test_a_late_site_takes_the_statistics_that_a_quorum_has_summed(self):
        run = self.listen(SECURE, *sites_test.ENDLESS, "--set=clients.quorum=2", "--set=recovery.heartbeat_timeout=2s")
        self.join("north"), self.join("south")
        self.wait_for_round(north=48, south=32)
        self.join("west")
        self.wait_for_round(north=48, south=32, west=80)
        self.stop(run)
        ages = [float(row["age"]) for site in ("north", "south") for row in self.patients(site)]
        columns = columns_in(self.folder / "run/sources.json")
        (found,) = {(column["mean"], column["deviation"]) for column in columns if column["name"] == "age"}
        np.testing.assert_allclose(found, [np.mean(ages), np.std(ages)], rtol=1e-14)

    def test_a_column_that_one_site_alone_fills_is_not_unmasked(self):
        for site in ("south", "west"):
            file = self.folder / site / "patients.csv"
            file.write_text(re.sub(r",\d+,", ",,", file.read_text()))
        run = self.listen(SECURE)
        for site in ("north", "south", "west"):
            self.join(site)
        self.assertEqual(run.wait(), 2)
        self.assertIn("only 1 site(s) have numbers in the column 'age'", self.summary("run")["error"]["message"])
        self.assertEqual(list(self.folder.glob("*/state/**/survivors/*")), [])


def columns_in(file):
    found = []
    json.loads(file.read_text(), object_hook=lambda entry: found.append(entry) or entry)
    return [entry for entry in found if "name" in entry]


class Stored(Federation):
    def test_version_1_of_a_clients_state_goes_on_to_the_same_weights(self):
        shutil.copytree(ROOT / "tests/fixtures/secure-1", self.folder / "run")
        two = "--set=devices.c.count=2"
        self.federate("run", SECURE, MOMENTUM, two, "--resume", rounds=3)
        self.federate("whole", SECURE, MOMENTUM, two, rounds=3)
        self.assertEqual(self.rounds("run")[-1], [0, 1])
        expect_close(self.folder, "run", "whole")


if __name__ == "__main__":
    unittest.main()
