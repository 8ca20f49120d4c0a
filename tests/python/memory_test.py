"""Models that are larger than the processes that train them, and limits that hold."""

import json
import os
import random
import re
import shutil
import struct
import subprocess
import unittest
from pathlib import Path

from support import BATON, Workbench, differences_from_account, wait_for

MIB = 2**20
# A sanitizer's own memory would count too.
MEASURES_MEMORY = not re.search(rb"__[at]san_init", Path(BATON).read_bytes())
CASES = int(os.environ.get("BATON_MEMORY_CASES", "6"))


def dense(units, times=1):
    return [{"type": "dense", "units": units}, "relu"] * times


class Memory(Workbench):
    def write(self, layers, model=None, **rest):
        experiment = {
            "data": {"train": {"csv": "table.csv", "label": "kind"}},
            "models": {"net": {"layers": [*layers, {"type": "dense", "units": 3}]} | (model or {})},
            "train": {"steps": 4, "batch_size": 8, "optimizer": {"type": "adam", "lr": 0.001}},
            "devices": {"a": {"threads": 1}},
        }
        (self.folder / "e.yaml").write_text(json.dumps(experiment | rest))

    def weights(self, out):
        return (self.folder / out / "net.safetensors").read_bytes()

    def sent_weights(self, out):
        links = json.loads((self.folder / out / "links.json").read_text())["links"]
        sent = [one for link in links if link["from"] == "(orchestrator)" for one in link["tensors"]]
        return {one["name"]: one["bytes"] for one in sent if one["kind"] == "weights"}

    def expect_peak_within(self, process, limit):
        if MEASURES_MEMORY:
            self.assertLessEqual(process["peak_rss_bytes"], limit)

    def test_checkpoints_take_no_room_in_an_agent_or_the_orchestrator(self):
        """32 MiB of weights make checkpoints of 96, and a recovery and a resume change no bit."""
        self.write(dense(1024, 9), devices={"a": {"threads": 1}, "b": {"threads": 1}}, recovery={"checkpoint_every": 1})
        split = "--set=placement=[{device: a, until: '9'}, {device: b}]"
        self.train("calm", split)
        summary = self.summary("calm")
        self.expect_peak_within(summary["orchestrator"], 100 * MIB)
        for device in summary["devices"].values():
            # A plan without a limit is held to 16 MiB. A snapshot in memory would take three times that.
            self.expect_peak_within(device, device["planned_peak_bytes"] + 16 * MIB)
        self.train("rough", split, "--set=faults=[{at_step: 2, kill: b}]", "--set=train.steps=3")
        self.train("rough", split, "--resume")
        self.assertEqual(self.weights("rough"), self.weights("calm"))

    def test_frozen_weights_beyond_the_limit_stay_on_disk_with_the_same_bits(self):
        self.write(dense(1024, 17), {"lora": {"rank": 2}})
        self.train("roomy")
        limit = "--set=devices.a.memory=50MiB"
        self.assertIn("reads its frozen weights from disk", self.baton("check", "e.yaml", limit))
        self.train("tight", limit)
        self.assertEqual(self.weights("tight"), self.weights("roomy"))
        self.expect_peak_within(self.summary("tight")["devices"]["a"], 50 * MIB)
        self.assertEqual(list((self.folder / "tight/agents/a").glob("weights*")), [])

    def test_updates_per_layer_fit_where_all_gradients_do_not_and_recover_with_the_same_bits(self):
        self.write(dense(1024, 9), train={"steps": 4, "batch_size": 8, "optimizer": {"type": "sgd", "lr": 0.01}})
        self.train("usual")
        limit, per_layer = "--set=devices.a.memory=80MiB", "--set=train.update=per_layer"
        self.assertIn("limited to", self.baton("check", "e.yaml", limit, status=2))
        self.train("lean", limit, per_layer)
        self.expect_peak_within(self.summary("lean")["devices"]["a"], 80 * MIB)
        split = ["--set=devices={a: , b: }", "--set=placement=[{device: a, until: '9'}, {device: b}]"]
        self.train("rough", per_layer, *split, "--set=faults=[{at_step: 2, kill: b}]")
        self.assertEqual({self.weights("lean"), self.weights("rough")}, {self.weights("usual")})
        for setting, cause in {
            "train.micro_batches=2": "several micro-batches",
            "train.clip_norm=1": "needs the norm",
            "train.pipeline=async": "asynchronous",
        }.items():
            self.assertIn(cause, self.baton("check", "e.yaml", per_layer, f"--set={setting}", status=2))

    def test_a_recurrent_run_that_the_first_release_began_is_not_exact(self):
        self.write([*dense(8), {"type": "reshape", "shape": [4, 2]}, {"type": "gru", "units": 4}, "mean"])
        self.train("run", "--set=train.steps=2")
        self.assertTrue(self.summary("run")["exact"])
        sources = self.folder / "run/sources.json"
        sources.write_text(json.dumps(json.loads(sources.read_text()) | {"of_first_release": True}))
        self.train("run", "--resume")
        self.assertIn("the arithmetic has changed", self.summary("run")["inexact_because"])

    def test_frozen_weights_cross_and_stay_in_their_narrow_type(self):
        # These values are exact in bfloat16, which is the upper half of a float32.
        rng = random.Random(1)
        floats = struct.pack("<65536f", *(rng.randint(-99, 99) / 1024 for _ in range(65536)))
        halves = memoryview(floats).cast("H")[1::2].tobytes()
        self.write(dense(256, 2), {"frozen": ["2.weight"]})
        self.train("start")
        start = self.weights("start")
        end_of_header = 8 + struct.unpack_from("<Q", start)[0]
        for out, dtype, values in [("wide", "F32", floats), ("narrow", "BF16", halves)]:
            header, data = {}, b""
            for name, tensor in json.loads(start[8:end_of_header]).items():
                if name == "__metadata__":
                    continue
                own = values if name == "2.weight" else start[end_of_header:][slice(*tensor["data_offsets"])]
                header[name] = tensor | {"data_offsets": [len(data), len(data) + len(own)]}
                data += own
            header["2.weight"]["dtype"] = dtype
            text = json.dumps(header).encode()
            (self.folder / f"{out}.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
            self.train(out, f"--set=models.net.weights={out}.safetensors")
            self.assertEqual(self.sent_weights(out)["2.weight"], len(values))
        self.assertEqual(self.weights("narrow"), self.weights("wide"))

    def test_quantised_weights_are_smaller_and_the_same_in_every_command(self):
        data = {source: {"csv": "table.csv", "label": "kind"} for source in ["train", "test"]}
        for kind, block_bytes in {"int8": 34, "int4": 18}.items():
            self.write(dense(256, 2), {"lora": {"rank": 2}, "quantize": kind}, data=data)
            self.train(kind)
            self.assertEqual(self.sent_weights(kind)["2.weight"], 256 * 256 // 32 * block_bytes)
            account = json.loads(self.baton("check", "e.yaml", "--json"))
            self.assertEqual(differences_from_account(account, self.folder / kind), [])
            loss = json.loads(self.baton("eval", kind, "--json"))["loss"]
            self.assertAlmostEqual(loss, self.summary(kind)["models"]["net"]["loss"], places=6)
        self.write(dense(8), {"quantize": "int8"})
        self.assertIn("give it 'lora' or 'frozen'", self.baton("check", "e.yaml", status=2))

    def test_an_agent_fetches_a_frozen_weight_once_unless_its_copy_is_damaged(self):
        self.write(dense(256, 3), {"lora": {"rank": 2}}, devices={"a": {"launch": "join"}})

        def fetched_in(out):
            run = self.start([BATON, "run", "e.yaml", f"--out={out}", "--metrics=127.0.0.1:0"])
            wait_for((self.folder / out / "join-token").exists, "the token")
            flags = [f"--join=@{out}/join-token", "--name=a", "--state=state"]
            agent = self.start([BATON + "-agent", *flags], stderr=subprocess.DEVNULL)
            self.assertEqual((run.wait(), agent.wait()), (0, 0))
            self.assertEqual(self.weights(out), self.weights("first"))
            return [name for name in self.sent_weights(out) if "lora" not in name]

        self.assertEqual(len(fetched_in("first")), 8)
        self.assertEqual(fetched_in("second"), [])
        largest = max((self.folder / "state/weights-1").iterdir(), key=lambda file: file.stat().st_size)
        largest.write_bytes(bytes(largest.stat().st_size))
        self.assertEqual(len(fetched_in("third")), 1)

    def test_a_slow_link_gets_no_checkpoint_that_would_outlast_the_run(self):
        """The steps take over 0.75 s, after which one would be due on a fast link."""
        device = {"threads": 1, "emulate": {"bandwidth": "2Mbit", "latency": "50ms"}}
        self.write(dense(100, 2), devices={"a": device})
        self.train("run", "--set=train.steps=80")
        events = [json.loads(line) for line in (self.folder / "run/events.jsonl").read_text().splitlines()]
        self.assertEqual([event["step"] for event in events if event["event"] == "checkpoint"], [80])

    def draw_experiment(self, rng):
        width = rng.choice([256, 512, 768])
        layers = dense(width)
        if rng.random() < 0.5:
            layers += [{"type": "reshape", "shape": [width // 64, 8, 8]}]
            layers += [{"type": "conv", "filters": 48, "kernel": 3, "padding": 1}, "batch_norm", "gelu", "flatten"]
        elif rng.random() < 0.5:
            layers += [{"type": "reshape", "shape": [width // 4, 4]}, {"type": "lstm", "units": 16}, "mean"]
        layers += dense(width, rng.randint(1, 4))
        optimizer = rng.choice([{"type": "sgd"}, {"type": "sgd", "momentum": 0.9}, {"type": "adamw"}])
        train = {"steps": 4, "batch_size": 32, "micro_batches": rng.choice([1, 4]), "optimizer": optimizer}
        scheme = rng.choice(["pipeline", "async", "fedavg", "data_parallel", "splitfed_v1"])
        rest = {"devices": {"a": {"threads": 1}, "b": {"threads": 1}}, "recovery": {"checkpoint_every": 1}}
        rest["placement"] = [{"device": "a", "until": str(len(layers) - 3)}, {"device": "b"}]
        rest["links"] = {"activations": rng.choice(["fp32", "bf16", "int8"])}
        if scheme == "async":
            train["pipeline"] = {"type": "async", "aggregate_every": 2}
        elif scheme != "pipeline":
            del rest["recovery"]
            rest["devices"]["a"]["count"] = 2
            rest["clients"] = {"scheme": scheme}
        if scheme == "data_parallel":
            rest["clients"]["exchange"] = rng.choice(["fp32", "fp16", {"type": "top_k", "keep": 0.1}])
        self.write(layers, rng.choice([{}, {}, {"lora": {"rank": 4}}]), train=train, **rest)

    def lowest_accepted_limit(self):
        refused, accepted = 36, 548
        while accepted - refused > 1:
            middle = (refused + accepted) // 2
            words = [BATON, "check", "e.yaml", "--json", *(f"--set=devices.{name}.memory={middle}MiB" for name in "ab")]
            done = subprocess.run(words, cwd=self.folder, capture_output=True, text=True)
            self.assertTrue(done.returncode == 0 or "limited to" in done.stderr, done.stderr)
            refused, accepted = (refused, middle) if done.returncode == 0 else (middle, accepted)
        return accepted

    def test_no_agent_passes_the_lowest_limit_that_check_accepts(self):
        for seed in range(CASES):
            self.draw_experiment(random.Random(seed))
            with self.subTest(seed=seed, experiment=(self.folder / "e.yaml").read_text()):
                limit = self.lowest_accepted_limit()
                self.train(f"run-{seed}", *(f"--set=devices.{name}.memory={limit}MiB" for name in "ab"))
                for device in self.summary(f"run-{seed}")["devices"].values():
                    self.expect_peak_within(device, limit * MIB)
                shutil.rmtree(self.folder / f"run-{seed}")


if __name__ == "__main__":
    unittest.main()
