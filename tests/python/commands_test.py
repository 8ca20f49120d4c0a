"""Sweeps, traces, the terminal's display and the help."""

import csv
import fcntl
import itertools
import json
import os
import pty
import re
import signal
import statistics
import struct
import termios
import unittest

from support import BATON, ENDLESS, MARKUP, Workbench, wait_for

SWEEP = ["sweep", "e.yaml", "--out=sweep", "--metrics=127.0.0.1:0"]


class Sweep(Workbench):
    def table(self, name):
        with (self.folder / "sweep" / name).open(newline="") as file:
            return list(csv.DictReader(file))

    def test_it_runs_every_combination_past_failures_and_sums_up_over_seeds(self):
        optimizers = ["{type: sgd, lr: 1e30}", "nonsense", "{type: adam, betas: [0.8, 0.9]}"]
        output = self.baton(*SWEEP, "--vary=train.optimizer=" + ",".join(optimizers), "--vary=seed=1, 2", status=1)
        runs = self.table("runs.csv")
        self.assertEqual(
            [(run["train.optimizer"], run["seed"]) for run in runs], list(itertools.product(optimizers, "12"))
        )
        self.assertEqual([run["status"] for run in runs], ["failed"] * 4 + ["finished"] * 2)
        self.assertIn("error[diverged]", runs[0]["error"])
        self.assertIn("unknown type 'nonsense'", runs[2]["error"])
        losses = [self.summary(f"sweep/{run['run']}")["models"]["net"]["loss"] for run in runs[4:]]
        self.assertEqual([float(run["net.loss"]) for run in runs[4:]], losses)
        failed, _, good = self.table("summary.csv")
        self.assertEqual((failed["finished"], failed["net.loss.mean"], good["finished"]), ("0", "", "2"))
        self.assertAlmostEqual(float(good["net.loss.mean"]), statistics.mean(losses))
        self.assertAlmostEqual(float(good["net.loss.std"]), statistics.stdev(losses))
        self.assertIn(f"{statistics.mean(losses):.4g} ± {statistics.stdev(losses):.2g}", output)
        self.assertIn('"group_keys":["train.optimizer"]', (self.folder / "sweep/report.html").read_text())

    def test_it_goes_on_after_an_interrupt_and_can_grow(self):
        slow = [f"--set=devices.{MARKUP}.emulate.slowdown=300", "--set=train.epochs=10"]
        process = self.start([BATON, *SWEEP, *slow, "--vary=seed=1,2"])
        wait_for(lambda: any(log.stat().st_size for log in self.folder.glob("sweep/*/metrics.jsonl")), "a step")
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(), 130)
        self.assertEqual([run["status"] for run in self.table("runs.csv")], ["interrupted", "not started"])
        self.assertIn("Resuming after step", self.baton(*SWEEP, slow[1], "--vary=seed=1,2"))
        self.assertEqual(self.baton(*SWEEP, slow[1], "--vary=seed=3,2,1").count("has already finished"), 2)
        self.train("alone", slow[1])
        weights = self.folder / "sweep" / self.table("runs.csv")[2]["run"] / "net.safetensors"
        self.assertEqual(weights.read_bytes(), (self.folder / "alone/net.safetensors").read_bytes())

        self.baton(*SWEEP, slow[1], "--set=train.batch_size=8", "--vary=seed=1", status=2)
        self.assertEqual(len(self.table("runs.csv")), 3)
        self.baton(*SWEEP, slow[1], "--set=train.batch_size=8", "--vary=seed=1,4", status=1)
        stale, _ = self.table("runs.csv")
        self.assertEqual(stale["status"], "failed")
        self.assertIn("train.batch_size is 8, but was 32", stale["error"])

    def test_text_stays_text_in_the_tables(self):
        self.baton(*SWEEP, f"--vary=placement.1.device=server,{MARKUP},=1+1", status=1)
        self.assertEqual([run["placement.1.device"] for run in self.table("runs.csv")], ["server", MARKUP, "'=1+1"])

    def test_mistakes_are_refused_before_any_run(self):
        for words, message in (
            (["--vary=seed"], "no KEY=V1,V2"),
            (["--vary=seed=1,,2"], "a value is empty"),
            (["--vary=seed=1,1"], "there twice"),
            (["--vary=seed=1", "--vary=seed=2"], "varied twice"),
            (["--vary=train.optimizer.lr=1", "--vary=train.optimizer=adam"], "would replace"),
            (["--vary=seed=[1,2"], "error[syntax]"),
            ([f"--vary={key}=" + ",".join(map(str, range(101))) for key in "ab"], "10000 runs"),
        ):
            self.assertIn(message, self.baton(*SWEEP, *words, status=2))
        self.assertFalse((self.folder / "sweep").exists())
        self.train("sweep")
        self.assertIn("would overwrite", self.baton(*SWEEP, "--vary=seed=1", status=2))
        self.assertIn("holds no run", self.baton("report", "sweep", "sweep/agents", "--output=x.html", status=2))
        self.assertIn("must end in .html", self.baton("report", "sweep", "--output=sweep/net.safetensors", status=2))


class Trace(Workbench):
    def test_all_jobs_are_on_one_clock(self):
        # The latency is far more than the error of the clocks.
        self.train("run", "--trace", "--set=devices.server.emulate.latency=20ms", "--set=train.epochs=1")
        trace = json.loads((self.folder / "run/trace.json").read_text())
        names = {entry["pid"]: entry["args"]["name"] for entry in trace if entry["name"] == "process_name"}
        jobs = {
            (names[job["pid"]], job["name"], job["args"]["step"], job["args"].get("micro_batch")): job
            for job in trace
            if job.get("cat") == "training"
        }
        for step, micro_batch in itertools.product(range(1, 11), range(2)):
            way = [(MARKUP, "forward"), ("server", "forward"), ("server", "backward"), (MARKUP, "backward")]
            for earlier, later in itertools.pairwise(jobs[*place, step, micro_batch] for place in way):
                self.assertLessEqual(earlier["ts"] + earlier["dur"], later["ts"])
        joined = next(entry for entry in trace if entry["name"] == "joined")
        self.assertLess(joined["ts"], min(job["ts"] for job in jobs.values()))


class Display(Workbench):
    def test_a_terminal_shows_devices_and_recoveries(self):
        near, far = pty.openpty()
        self.addCleanup(os.close, near)
        fcntl.ioctl(far, termios.TIOCSWINSZ, struct.pack("4H", 24, 60, 0, 0))
        faults = "--set=faults=[{at_step: 200, kill: server}]"
        run = [BATON, "run", "e.yaml", "--out=run", "--metrics=127.0.0.1:0", faults, *ENDLESS]
        self.addCleanup(self.start(run, stdout=far, env=os.environ | {"TERM": "xterm"}).kill)
        os.close(far)
        text = ""
        while "recoveries 1" not in text:
            text += os.read(near, 4096).decode()
        self.assertRegex(text, re.escape(MARKUP) + r" +bottleneck +\d+% busy +[\d.]+ MiB +layers")
        self.assertRegex(text, "server +lost")
        for drawn, up in re.findall(r"(\[[#.]+\] [^\x1b]*)\x1b\[(\d+)A", text):
            self.assertEqual(drawn.count("\n"), int(up))
            self.assertLess(max(map(len, drawn.split("\r\n"))), 60)

    def test_elsewhere_it_prints_plain_lines(self):
        output = self.train("run", "--set=faults=[{at_step: 5, kill: server}]")
        self.assertRegex(output, r"(?s)Lost 'server'.*Recovered")
        self.assertNotIn("\x1b", output)

    def test_each_command_has_examples(self):
        commands = re.findall(r"^  (\w+) {2,}", self.baton("--help"), re.MULTILINE)
        self.assertIn("sweep", commands)
        for command in commands:
            self.assertIn(f"Examples:\n  baton {command} ", self.baton(command, "--help"))


if __name__ == "__main__":
    unittest.main()
