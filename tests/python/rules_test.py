"""Each rule of a federation gives what a few lines of NumPy give. tests/peer/flower.py compares with Flower itself."""

import json
import unittest

import numpy as np
from federation import BATCH, RATE, ROUNDS, SIZES, Federation, with_ones
from support import BATON, wait_for

ALL = range(len(SIZES))
RULES = {
    "scaffold": {"control_variates": True, "proximal": 0.1},
    "yogi": {"server_optimizer": "yogi", "aggregate": "trimmed_mean"},
    "momentum": {"server_optimizer": {"type": "sgd", "lr": 1, "momentum": 0.5}, "aggregate": "median"},
    "adam": {"server_optimizer": "adam"},
}


class Rules(Federation):
    def follow(self, out, combine):
        """Does the run's own rounds. `combine` gets the round's number, first weights, clients and their uploads."""
        weights = self.first
        self.assertEqual(len(self.rounds(out)), ROUNDS)
        for number, clients in enumerate(self.rounds(out), 1):
            weights = combine(number, weights, clients, [self.turn(client, weights) for client in clients])
        self.expect_weights(out, weights)

    def test_fedprox_over_local_epochs(self):
        self.federate("run", proximal=0.5, local_epochs=2, fraction=0.6)
        weights = self.first
        for clients in self.rounds("run"):
            self.assertEqual(len(clients), 3)
            pull = lambda own, start=weights: 0.5 * (own - start)  # noqa: E731
            weights = self.mean(clients, [self.turn(client, weights, 2, pull) for client in clients])
        self.expect_weights("run", weights)

    def test_scaffold_keeps_the_variates_of_idle_clients(self):
        self.federate("run", control_variates=True, fraction=0.4, workers=1)
        weights, variates = self.first, np.zeros((len(SIZES), *self.first.shape))
        for clients in self.rounds("run"):
            common, uploads = self.mean(ALL, variates), []
            for client in clients:
                uploads.append(self.turn(client, weights, 1, lambda _, own=common - variates[client]: own))
                variates[client] += (weights - uploads[-1]) / (RATE * SIZES[client] / BATCH) - common
            weights = self.mean(clients, uploads)
        self.expect_weights("run", weights)

    def test_momentum_on_the_server(self):
        for nesterov in (False, True):
            velocity = np.zeros_like(self.first)

            def step(_, weights, clients, uploads, velocity=velocity, nesterov=nesterov):
                gradient = weights - self.mean(clients, uploads)
                velocity[...] = 0.9 * velocity + gradient
                return weights - 0.7 * (gradient + 0.9 * velocity if nesterov else velocity)

            keys = {"type": "sgd", "lr": 0.7, "momentum": 0.9, "nesterov": nesterov}
            self.federate(f"run{nesterov}", server_optimizer=keys)
            self.follow(f"run{nesterov}", step)

    def test_fedadam_and_fedyogi(self):
        for kind in ("adam", "yogi"):
            moments = np.zeros((2, *self.first.shape))

            def step(number, weights, clients, uploads, kind=kind, moments=moments):
                (mean, second), change, rate = moments, self.mean(clients, uploads) - weights, 0.05
                mean[...] = 0.9 * mean + 0.1 * change
                if kind == "adam":
                    second[...] = 0.99 * second + 0.01 * change**2
                    rate *= np.sqrt(1 - 0.99 ** (number + 1)) / (1 - 0.9 ** (number + 1))
                else:
                    second -= 0.01 * change**2 * np.sign(second - change**2)
                return weights + rate * mean / (np.sqrt(second) + 1e-3)

            self.federate(kind, server_optimizer={"type": kind, "lr": 0.05, "betas": [0.9, 0.99], "eps": 1e-3})
            self.follow(kind, step)

    def test_the_servers_optimizer_has_groups(self):
        self.federate("run", server_optimizer={"type": "sgd", "groups": [{"match": "*.bias", "lr": 0.25}]})
        rates = np.array([1, 1, 1, 1, 0.25])
        self.follow("run", lambda _, weights, *uploads: weights + rates * (self.mean(*uploads) - weights))

    def test_too_few_clients_to_trim_get_a_warning(self):
        self.assertIn("leaves out none", self.federate("run", aggregate="trimmed_mean", fraction=0.8))

    def test_local_epochs_alone_give_one_whole_round(self):
        self.federate("run", "--set=clients.rounds=", local_epochs=3)
        self.expect_weights("run", self.mean(ALL, [self.turn(client, self.first, 3) for client in ALL]))

    def test_bad_data_of_the_largest_client_does_not_end_the_run(self):
        self.save(4, np.full((40, 4), 3e38, np.float32), np.arange(40) % 3)
        for scheme in ("fedavg", "data_parallel"):
            self.federate(scheme, "--set=data.test=", scheme=scheme)
            self.assertEqual(self.rounds(scheme), [[0, 1, 2, 3]] * ROUNDS)

    def test_the_median_and_the_trimmed_mean(self):
        self.federate("odd", aggregate="median")
        self.federate("even", aggregate="median", fraction=0.8)
        for out in ("odd", "even"):
            self.follow(out, lambda *round: np.median(round[3], axis=0))
        self.federate("trimmed", aggregate={"type": "trimmed_mean", "trim": 0.2})
        self.follow("trimmed", lambda *round: np.sort(round[3], axis=0)[1:-1].mean(0))

    def test_fedbuff_makes_a_stale_change_smaller(self):
        self.federate("run", "--set=clients.rounds=8", buffer=2)
        history, was_stale = [self.first], False
        for line, clients in zip(self.events("round"), self.rounds("run"), strict=True):
            self.assertEqual(len(clients), 2)
            ages = [line.get("staleness", {}).get(f"c-{client}", 0) for client in clients]
            starts = [history[-1 - age] for age in ages]
            changes = [
                (self.turn(c, s) - s) / np.sqrt(1 + age) for c, s, age in zip(clients, starts, ages, strict=True)
            ]
            history.append(history[-1] + self.mean(clients, changes))
            was_stale |= any(ages)
        self.assertTrue(was_stale)
        self.expect_weights("run", history[-1])
        self.assertFalse(self.summary("run")["exact"])

    def test_each_client_alone(self):
        self.federate("run", control="alone")
        for client, (inputs, labels) in enumerate(self.data):
            odds = np.exp(with_ones(inputs) @ self.turn(client, self.first, ROUNDS).T)
            loss = -np.log(odds[range(len(labels)), labels] / odds.sum(1)).mean()
            self.assertAlmostEqual(self.summary("run")["clients"][f"c-{client}"]["loss"], loss, places=4)
        self.assertFalse((self.folder / "run/net.safetensors").exists())

    def test_an_upload_that_is_not_finite_drops_its_client_by_name(self):
        for size, why in {
            1e17: "its upload of 'fc.weight' is not finite",
            3e37: "none of its gradients was finite",
        }.items():
            self.save(1, np.full((8, 4), size, np.float32), self.data[1][1])
            said = self.federate(f"{size}", "--set=train.optimizer.lr=1e24", "--set=data.test=", rounds=1)
            (line,) = (line for line in self.lines(f"{size}/events.jsonl") if line["event"] == "round")
            self.assertEqual(line["missing"], {"c-1": why})
            self.assertIn("c-1", said)
            self.assertEqual(self.rounds(f"{size}"), [[0, 2, 3, 4]])


class Exactness(Federation):
    def test_workers_give_the_bits_of_separate_agents(self):
        layers = [{"type": "dense", "units": 4}, "batch_norm", {"type": "dropout", "name": "cut"}]
        split = [
            f"--set=models.net={json.dumps({'layers': [*layers, {'type': 'dense', 'units': 3}]})}",
            "--set=train={batch_size: 4, optimizer: adam}",
            "--set=devices.server={threads: 1}",
            "--set=data.send=[label]",
            "--set=placement=[{device: c, until: cut}, {device: server}]",
        ]
        for scheme in ("fedavg", "splitfed_v1", "splitfed_v2", "relay", "data_parallel"):
            with self.subTest(scheme):
                keys = {"scheme": scheme, "fraction": 0.6}
                self.federate(f"{scheme}-agents", *split, **keys)
                self.federate(f"{scheme}-workers", *split, workers=2, **keys)
                self.expect_same_bits(f"{scheme}-agents", f"{scheme}-workers")
                summaries = [self.summary(f"{scheme}-{kind}") for kind in ("agents", "workers")]
                for own in summaries[0]["clients"].values():
                    self.assertTrue(own.pop("has_final_model"))
                for key in ("clients", "round_bytes"):
                    self.assertEqual(summaries[0][key], summaries[1][key])

    def test_each_rule_survives_a_killed_orchestrator(self):
        for name, rule in RULES.items():
            with self.subTest(name):
                keys = rule | {"scheme": "fedavg", "rounds": 40, "eval_every": 40, "fraction": 0.6, "workers": 2}
                (self.folder / "e.yaml").write_text(json.dumps(self.experiment | {"clients": keys}))
                self.train(f"{name}-whole")
                # It cannot finish within the time that the kill takes, and the resumed run is not slow.
                words = [f"--out={name}", "--metrics=127.0.0.1:0", "--set=devices.c.emulate.latency=20ms"]
                process = self.start([BATON, "run", "e.yaml", *words])
                wait_for(lambda name=name: len(self.rounds(name)) >= 4, "rounds")
                process.kill()
                process.wait()
                self.assertIn("Resum", self.train(name, "--resume"))
                self.expect_same_bits(name, f"{name}-whole")


class Dealing(Federation):
    def setUp(self):
        super().setUp()
        rng = np.random.default_rng(2)
        self.save("all", rng.normal(0, 1, (3000, 4)).astype(np.float32), np.arange(3000) % 3)
        source = {"arrays": {"input": "x-all.npy", "label": "y-all.npy"}}
        self.experiment["data"] = {"train": source, "test": source}
        self.experiment["clients"] |= {"workers": 2, "partition": "even"}
        (self.folder / "e.yaml").write_text(json.dumps(self.experiment))

    def test_test_data_is_dealt_like_the_training_data(self):
        for name, partition in {"dirichlet": {"alpha": 0.3}, "shards": {"per_client": 2}}.items():
            self.federate(name, rounds=1, partition={"type": name} | partition)
            for own in self.summary(name)["clients"].values():
                self.assertAlmostEqual(own["test_samples"], own["training_samples"], delta=3)

    def test_the_pooled_control_is_plain_training_scored_on_each_client(self):
        self.federate("pooled", "--set=train.batch_size=100", control="pooled", rounds=2)
        self.train("plain", "--set=train.batch_size=100", "--set=clients=", "--set=devices=", "--set=train.epochs=2")
        self.expect_same_bits("pooled", "plain")
        self.assertEqual({own["test_samples"] for own in self.summary("pooled")["clients"].values()}, {600})

    def test_the_pooled_control_refuses_a_length_that_it_cannot_match(self):
        self.assertIn("'rounds' alone", self.federate("a", "--set=train.epochs=3", control="pooled", status=2))
        self.assertIn(
            "take fewer", self.federate("b", control="pooled", partition="dirichlet", average_every=3, status=2)
        )

    def test_memory_follows_the_clients_of_a_round(self):
        layers = "[{type: dense, units: 256}, relu, {type: dense, units: 256}, {type: dense, units: 3}]"
        words = [f"--set=models.net={{layers: {layers}}}", "--set=train.optimizer=adam", "--set=clients.eval_every=60"]
        peaks = []
        for count in (10, 1000):
            out = f"run{count}"
            self.federate(
                out,
                *words,
                f"--set=devices.c.count={count}",
                "--set=data.train.limit=1000",
                fraction=10 / count,
                rounds=60,
                average_every=1,
            )
            summary = self.summary(out)
            peaks.append(
                summary["orchestrator"]["peak_rss_bytes"]
                + sum(own["peak_rss_bytes"] for own in summary["devices"].values())
            )
        # The 450 or so that have had a turn have 0.5 MiB of optimizer state each.
        self.assertGreater(sum(own["rounds"] > 0 for own in summary["clients"].values()), 400)
        self.assertLess(peaks[1] - peaks[0], 80 * 2**20)


if __name__ == "__main__":
    unittest.main()
