"""Hospitals with tables of their own: how they come, what they allow, and what they keep."""

import csv
import json
import shutil
import signal
import subprocess
import unittest

import numpy as np
from support import BATON, ROOT, Workbench, differences_from_account, wait_for

FIXTURE = ROOT / "tests/fixtures/sites-3"
TABLE = {"csv": "patients.csv", "label": "outcome", "id": "id"}
EXPERIMENT = {
    "seed": 1,
    "data": {"device": "site", "train": TABLE, "test": TABLE},
    "models": {
        "net": {
            "layers": [{"type": "dense", "units": 8}, {"type": "relu", "name": "cut"}, {"type": "dense", "units": 2}]
        }
    },
    "train": {"batch_size": 16, "optimizer": {"type": "adam", "lr": 0.02}},
    "devices": {"site": {"names": ["north", "south", "west"], "launch": "join", "threads": 1}},
    "clients": {"scheme": "fedavg", "rounds": 4},
    "recovery": {"wait": "100s"},
}
ENDLESS = ["--set=clients.rounds=1000000", "--set=devices.site.emulate.latency=5ms"]
STATED = {"train": TABLE | {"standardize": "none", "categories": {"ward": ["a", "b"]}}, "classes": ["fine", "sick"]}
PRIVATE = [f"--set=data={json.dumps({'device': 'site'} | STATED)}", "--set=privacy.dp.noise_multiplier=20"]
NORTH_ALONE = "--set=devices.site.names=[north]"
POLICY = "baton-policy-1\n# Anything\nread *\nsend to the orchestrator: *\n"
SPLIT = ["--set=clients.scheme=splitfed_v1", "--set=devices.server={threads: 1}", "--set=data.send=[label]"]


def cut_after(layer):
    return f"--set=placement=[{{device: site, until: '{layer}'}}, {{device: server}}]"


class Sites(Workbench):
    def setUp(self):
        super().setUp()
        (self.folder / "e.yaml").write_text(json.dumps(EXPERIMENT))
        for site, count in {"north": 48, "south": 32, "west": 80, "east": 40}.items():
            self.write_patients(site, count)

    def write_patients(self, site, count):
        rng = np.random.default_rng([count, *site.encode()])
        ages = rng.uniform(20, 90, count)
        rows = [
            f"{site}{i},{age:.0f},{'ab'[i % 2]},{'sick' if age + rng.normal(0, 15) > 55 else 'fine'}\n"
            for i, age in enumerate(ages)
        ]
        (self.folder / site).mkdir(exist_ok=True)
        (self.folder / site / "patients.csv").write_text("id,age,ward,outcome\n" + "".join(rows))

    def listen(self, *words, verb="run"):
        starts = len(self.events("listening"))
        process = self.start([BATON, verb, "e.yaml", "--out=run", "--metrics=127.0.0.1:0", *words])
        self.addCleanup(process.kill)
        wait_for(lambda: len(self.events("listening")) > starts, "the run to listen")
        return process

    def join(self, site, *words, token="@run/join-token", **options):
        words = [f"--join={token}", f"--name={site}", f"--data={site}", f"--state={site}/state", *words]
        with (self.folder / f"{site}.log").open("w") as log:
            return self.start([BATON + "-agent", *words], stderr=log, text=True, **options)

    def said_by(self, site):
        return (self.folder / f"{site}.log").read_text()

    def patients(self, site):
        return list(csv.DictReader((self.folder / site / "patients.csv").read_text().splitlines()))

    def record_of(self, site):
        (folder,) = (self.folder / site / "state/runs").iterdir()
        return folder

    def wait_for_round(self, **samples):
        wait_for(lambda: any(line["clients"] == samples for line in self.events("round")), f"a round of {samples}")

    def finish(self, *sites, words=()):
        run = self.listen(*words)
        agents = [self.join(site) for site in sites]
        self.assertEqual([process.wait() for process in (run, *agents)], [0] * (1 + len(sites)))

    def stop(self, run):
        run.send_signal(signal.SIGINT)
        run.wait()
        return self.summary("run")


class Coming(Sites):
    def test_a_run_starts_on_its_quorum_and_takes_in_a_larger_site_later(self):
        run = self.listen(*ENDLESS, "--set=clients.quorum=2")
        self.join("north"), self.join("south")
        self.wait_for_round(north=48, south=32)
        self.join("west")
        self.wait_for_round(north=48, south=32, west=80)
        self.assertEqual(
            [(line["device"], line["detail"]) for line in self.events("added")], [("west", "80 training samples")]
        )
        self.assertIn("'west' was added after step", self.stop(run)["inexact_because"])

    def test_a_site_refreshes_its_data_between_rounds(self):
        run = self.listen(*ENDLESS, "--set=devices.site.names=[north, south]")
        self.join("north")
        south = self.join("south")
        self.wait_for_round(north=48, south=32)
        south.terminate()
        south.wait()
        self.write_patients("south", 40)
        self.join("south")
        self.wait_for_round(north=48, south=40)
        self.assertEqual([line["device"] for line in self.events("refreshed")], ["south"])
        self.assertEqual(self.stop(run)["clients"]["south"]["training_samples"], 40)

    def test_under_differential_privacy_a_round_that_meets_new_data_is_charged_again(self):
        words = [*PRIVATE, ENDLESS[1], "--set=devices.site.names=[north, south]"]
        run = self.listen(*words, "--set=clients.rounds=5000", "--set=clients.min_clients=2")
        self.join("north")
        south = self.join("south")
        self.wait_for_round(north=48, south=32)
        for size in (16, 24):
            south.kill()
            south.wait()
            self.write_patients("south", size)
            south = self.join("south")
            self.wait_for_round(north=48, south=size)
        # A kill may fall between two rounds, and then costs nothing.
        charged = self.events("charged")
        self.assertEqual(self.stop(run)["privacy"].get("rounds_charged_again", 0), len(charged))
        sizes = json.loads((self.folder / "run/sources.json").read_text())["client_sizes"]["south"]
        self.assertEqual([size["samples"] for size in sizes], [32, 16, 24])
        for size, refreshed in zip(sizes[1:], self.events("refreshed"), strict=True):
            # A round has three steps.
            lost = sum(line["step"] <= refreshed["step"] for line in charged)
            self.assertEqual(size["after_draws"], refreshed["step"] // 3 + lost)

    def test_under_differential_privacy_a_site_is_counted_from_when_it_is_added(self):
        self.finish("north", "south", words=[*PRIVATE, "--set=devices.site.names=[north, south]"])
        more = ["--resume", "--set=clients.rounds=6", "--set=clients.min_clients=3"]
        self.finish("north", "south", "west", words=[*PRIVATE, *more])
        sizes = json.loads((self.folder / "run/sources.json").read_text())["client_sizes"]["west"]
        self.assertEqual(sizes, [{"samples": 0, "after_draws": 0}, {"samples": 80, "after_draws": 4}])

    def test_a_site_whose_new_data_does_not_fit_is_told_why_and_the_run_goes_on(self):
        self.listen(*ENDLESS, "--set=clients.quorum=1")
        self.join("north")
        self.wait_for_round(north=48)
        (self.folder / "west/patients.csv").write_text("id,height,outcome\na,1,sick\n")
        self.assertNotEqual(self.join("west").wait(), 0)
        self.assertIn("age", self.said_by("west"))
        rounds = len(self.events("round"))
        wait_for(lambda: len(self.events("round")) > rounds + 1, "more rounds")

    def test_a_quorum_begins_without_a_site_whose_test_file_is_bad_and_without_its_statistics(self):
        quick = ["--set=data.test.csv=test.csv", "--set=recovery.heartbeat_timeout=1s", "--set=clients.quorum=2"]
        for site in ("north", "south"):
            shutil.copy(self.folder / site / "patients.csv", self.folder / site / "test.csv")
        (self.folder / "west/test.csv").write_text("id,age,ward,outcome\na,old,a,sick\n")
        run = self.listen(*quick)
        agents = [self.join(site) for site in ("west", "north", "south")]
        self.assertEqual([process.wait() == 0 for process in (run, *agents)], [True, False, True, True])
        ages = [float(row["age"]) for site in ("north", "south") for row in self.patients(site)]
        age = json.loads((self.record_of("north") / "preparation.json").read_text())["fields"]["input"]["columns"][0]
        self.assertAlmostEqual(age["mean"], np.mean(ages))
        self.assertEqual(self.lines("run/metrics.jsonl")[-1]["test"]["without"], ["west"])

        with (self.folder / "scores.json").open("w") as scores:
            evaluation = self.start([BATON, "eval", "run", "--json"], stdout=scores)
        self.assertEqual(self.join("west").wait(), 0)
        self.assertIn("had no part in the run", self.said_by("west"))
        self.join("north"), self.join("south")
        self.assertEqual(evaluation.wait(), 0)
        self.assertEqual(json.loads((self.folder / "scores.json").read_text())["without"], ["west"])

    def test_the_best_weights_are_chosen_anew_once_a_site_is_added(self):
        words = [f"--set=data.validation={json.dumps(TABLE)}", "--set=train.keep_best=true"]
        self.finish("north", words=[NORTH_ALONE, *words])
        # The newcomer's labels are the other way round, so no later score is as good as the earlier ones.
        file = self.folder / "west/patients.csv"
        file.write_text(file.read_text().replace("sick", "_").replace("fine", "sick").replace("_", "fine"))
        more = [
            "--resume",
            "--set=clients.rounds=8",
            "--set=devices.site.names=[north, west]",
            "--set=clients.min_clients=2",
        ]
        steps = self.summary("run")["steps"]
        self.finish("north", "west", words=[*words, *more])
        self.assertGreater(self.summary("run")["best"]["step"], steps)

    def test_a_fourth_site_is_added_on_resume(self):
        self.finish("north", "south", "west")
        more = ["--resume", "--set=clients.rounds=8", "--set=devices.site.names=[north, south, west, east]"]
        self.finish("north", "south", "west", "east", words=[*more, "--set=clients.min_clients=4"])
        self.assertEqual([line["device"] for line in self.events("added")], ["east"])
        self.assertEqual(
            {name: own["rounds"] for name, own in self.summary("run")["clients"].items()},
            {"north": 8, "south": 8, "west": 8, "east": 4},
        )


class Results(Sites):
    def score_alone(self, site, record=None):
        self.baton(
            "predict", record or self.record_of(site), f"--input={site}/patients.csv", f"--output={site}/scores.csv"
        )
        return list(csv.DictReader((self.folder / site / "scores.csv").read_text().splitlines()))

    def test_each_site_scores_alone_what_the_run_has_reported_from_counts(self):
        self.finish("north", "south", "west")
        summary = self.summary("run")
        shutil.rmtree(self.folder / "run")
        everyone = []
        for site in ("north", "south", "west"):
            patients = self.patients(site)
            answers = self.score_alone(site)
            self.assertEqual([row["sample"] for row in answers], [row["id"] for row in patients])
            pairs = [
                (row["outcome"] == "sick", abs((answer["label"] == "fine") - float(answer["probability"])))
                for row, answer in zip(patients, answers, strict=True)
            ]
            self.expect_scores(summary["clients"][site], pairs)
            self.assertTrue(summary["clients"][site]["has_final_model"])
            everyone += pairs
        self.expect_scores(summary["models"]["net"], everyone)

    def expect_scores(self, scores, pairs):
        sick, fine = (np.array([score for truth, score in pairs if truth == side]) for side in (True, False))
        self.assertAlmostEqual(scores["sensitivity"], (sick > 0.5).mean())
        self.assertAlmostEqual(scores["specificity"], (fine < 0.5).mean())
        self.assertAlmostEqual(scores["roc_auc"], (np.sign(sick[:, None] - fine).mean() + 1) / 2, delta=0.005)

    def test_a_model_that_an_earlier_release_left_at_a_site_still_scores(self):
        shutil.copy(FIXTURE / "north/patients.csv", self.folder / "north")
        expected = list(csv.DictReader((FIXTURE / "north/scores.csv").read_text().splitlines()))
        self.assertEqual(self.score_alone("north", next((FIXTURE / "north/state/runs").iterdir())), expected)

    def test_the_account_lists_the_final_model_and_the_counts(self):
        words = [
            "--set=devices.site.launch=local",
            "--set=data.root='{client}'",
            "--set=models.net.layers.0.units=2000",
        ]
        self.train("run", *words)
        account = json.loads(self.baton("check", "e.yaml", "--json", *words))
        self.assertEqual(differences_from_account(account, self.folder / "run"), [])

    def write_u_shaped_split(self):
        keys = {"devices": {"north": {}, "server": {}}, "data": {"device": "north", "root": "north", "train": TABLE}}
        keys["placement"] = [
            {"device": "north", "until": "cut", "keep_weights": True},
            {"device": "server", "until": "last"},
            {"device": "north"},
        ]
        layers = EXPERIMENT["models"]["net"]["layers"]
        keys["models"] = {
            "net": {"layers": [*layers[:2], {"type": "dense", "units": 8}, {"type": "relu", "name": "last"}, layers[2]]}
        }
        (self.folder / "e.yaml").write_text(json.dumps(EXPERIMENT | keys | {"clients": None}))

    def test_a_lone_owner_gets_the_final_model_if_the_experiment_says_so(self):
        self.write_u_shaped_split()
        words = ["--set=data.final_model=true", "--set=models.net.layers.2.units=2000"]
        self.train("whole", *words, "--set=placement.0.keep_weights=false")
        (exported,) = self.folder.glob("whole/agents/north/**/model.onnx")
        self.assertEqual(len(self.score_alone("north", exported.parent)), 48)
        self.train("kept", *words)
        (joined,) = self.folder.glob("kept/agents/north/**/net.safetensors")
        self.assertEqual(joined.read_bytes(), (self.folder / "whole/net.safetensors").read_bytes())
        self.assertNotIn(b'"0.weight"', (self.folder / "kept/net.safetensors").read_bytes())
        said = self.baton("check", "e.yaml", "--json", *words)
        self.assertEqual(differences_from_account(json.loads(said[said.index("{\n") :]), self.folder / "kept"), [])
        self.train("late", words[1])
        self.assertEqual(list(self.folder.glob("late/agents/north/**/net.safetensors")), [])
        # As a crash after the last checkpoint leaves it. The agent then gets no plan.
        (self.folder / "late/summary.json").unlink()
        self.train("late", *words, "--resume")
        self.assertEqual(
            next(self.folder.glob("late/agents/north/**/net.safetensors")).read_bytes(), joined.read_bytes()
        )
        refusal = self.train("bad", *words, "--set=placement.1.keep_weights=true", status=2)
        self.assertIn("the owner cannot get the final model", refusal)

    def test_answers_can_stay_with_the_owner(self):
        self.write_u_shaped_split()
        self.train("run")
        self.baton("predict", "run", "--input=north=north/patients.csv", "--output=all.csv")
        said = self.baton(
            "predict", "run", "--input=north=north/patients.csv", "--output=north=own.csv", "--batch-size=20"
        )
        self.assertIn("stayed with 'north'", said)
        (file,) = self.folder.glob("run/agents/north/**/answers/own.csv")
        kept, sent = (list(csv.reader(path.read_text().splitlines()))[1:] for path in (file, self.folder / "all.csv"))
        self.assertEqual([row[0] for row in kept], [f"north{i}" for i in range(48)])
        self.assertEqual([row[2:] for row in kept], [row[2:] for row in sent])

    def test_the_owners_log_has_what_was_read_and_all_that_was_sent(self):
        self.finish("north", words=[NORTH_ALONE])
        log = self.lines(self.record_of("north") / "log.jsonl")
        self.assertRegex(log[-1]["time"], r"^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")
        self.assertIn("patients.csv", json.dumps([line for line in log if line["event"] == "read"]))
        logged = sum(
            one["bytes"] for line in log if line["event"] == "sent" for one in line.get("tensors", {}).values()
        )
        self.assertEqual(
            sum(line.get("figures", {}).get("gradient norm", 0) for line in log), self.summary("run")["steps"]
        )
        links = json.loads((self.folder / "run/links.json").read_text())["links"]
        sent = [one for link in links if link["from"] == "north" for one in link["tensors"]]
        self.assertEqual(logged, sum(one["bytes"] for one in sent if one["kind"] != "statistics"))
        self.assertIn("statistics", [line.get("what") for line in log if line["event"] == "sent"])


class Tokens(Sites):
    def invite(self, site):
        return self.baton("invite", "run", site).strip()

    def expect_refused(self, site, token, words):
        self.assertNotEqual(self.join(site, token=token).wait(), 0)
        self.assertIn(words, self.said_by(site))

    def test_a_token_admits_one_site_and_is_revoked_alone(self):
        self.listen(*ENDLESS, "--set=devices.site.names=[north, south]")
        tokens = {site: self.invite(site) for site in ("north", "south")}
        self.expect_refused("south", tokens["north"], "admits only the device 'north'")
        self.expect_refused("south", "@run/join-token", "only with its own token")
        agents = {site: self.join(site, token=token) for site, token in tokens.items()}
        self.wait_for_round(north=48, south=32)
        self.baton("revoke", "run", "south")
        self.assertNotEqual(agents["south"].wait(), 0)
        self.assertIn("has been revoked", self.said_by("south"))
        self.wait_for_round(north=48)
        self.expect_refused("south", tokens["south"], "has been revoked")
        self.join("south", token=self.invite("south"))
        wait_for(lambda: "south" in self.events("round")[-1]["clients"], "its return")

    def test_an_earlier_releases_run_keeps_its_tokens_and_goes_on(self):
        shutil.copytree(FIXTURE, self.folder, dirs_exist_ok=True)
        run = self.listen("--resume", "--set=clients.rounds=4")
        address = self.events("listening")[-1]["detail"]
        revoked = (FIXTURE / "south.token").read_text().strip()
        self.assertNotEqual(self.join("south", f"--orchestrator={address}", token=revoked).wait(), 0)
        self.assertIn("has been revoked", self.said_by("south"))
        self.join("north", f"--orchestrator={address}", "--policy=north/policy.txt", token="@north.token")
        self.join("south", token=self.invite("south"))
        self.assertEqual(run.wait(), 0)
        self.assertEqual(
            *(
                file.read_bytes()
                for file in (self.folder / "run/net.safetensors", FIXTURE / "after-4-rounds.safetensors")
            )
        )


class Consent(Sites):
    def question(self, number):
        wait_for(lambda: self.said_by("north").count("[yes/no]") >= number, f"question {number}")
        return self.said_by("north").split("[yes/no]")[number - 1]

    def agree_until_it_ends(self, agent):
        """Returns the questions."""
        agent.stdin.write("yes\n" * 10)
        agent.stdin.close()
        self.assertEqual(agent.wait(), 0, self.said_by("north"))
        return self.said_by("north").split("[yes/no]")[:-1]

    def test_nothing_is_read_or_sent_before_a_yes(self):
        self.listen(NORTH_ALONE)
        agent = self.join("north", "--approve", stdin=subprocess.PIPE)
        self.assertIn("patients.csv", self.question(1))
        wait_for(lambda: "approve" in json.dumps(self.events("waiting")), "the run to say what it waits for")
        agent.communicate("no\n")
        self.assertNotEqual(agent.returncode, 0)
        log = self.lines(self.record_of("north") / "log.jsonl")
        self.assertEqual([line["event"] for line in log], ["started", "refused", "sent"])
        self.assertEqual(log[-1]["text"], "its owner has not approved of what the run asks (--approve)")
        self.assertEqual(self.events("described"), [])

    def test_a_fault_of_a_table_stays_with_its_owner_before_a_yes(self):
        (self.folder / "north/patients.csv").write_text("id,age,ward,outcome\n" + "1,2,3,4,5\n" * 37)
        run = self.listen(NORTH_ALONE)
        self.assertNotEqual(self.join("north", "--approve", stdin=subprocess.DEVNULL).wait(), 0)
        run.wait()
        self.assertIn("37 of its 37 rows", self.said_by("north"))
        self.assertNotIn("patients", json.dumps([self.summary("run"), self.lines("run/events.jsonl")]))

    def test_a_quorum_goes_on_when_one_owner_refuses_the_plan(self):
        run = self.listen("--set=clients.quorum=2")
        west = self.join("west", "--approve", stdin=subprocess.PIPE)
        west.stdin.write("yes\nno\n")
        west.stdin.close()
        wait_for(lambda: "[yes/no]" in self.said_by("west"), "a question")
        self.join("north"), self.join("south")
        self.assertEqual(run.wait(), 0)
        self.assertEqual(self.events("round")[-1]["clients"], {"north": 48, "south": 32})

    def test_only_a_plan_that_sends_more_asks_again(self):
        def questions(*words):
            run = self.listen(NORTH_ALONE, *words)
            asked = self.agree_until_it_ends(self.join("north", "--approve", stdin=subprocess.PIPE))
            self.assertEqual(run.wait(), 0)
            return "".join(asked)

        first = questions(*SPLIT, cut_after("cut"))
        for words in ("patients.csv", "age", "outcome", "trained weights", "activations"):
            self.assertIn(words, first)
        self.assertEqual(questions(*SPLIT, cut_after("cut"), "--resume", "--set=clients.rounds=5"), "")
        again = questions(*SPLIT, cut_after("0"), "--resume", "--set=clients.rounds=6")
        self.assertIn("activations from operation 1", again)
        self.assertNotIn("patients.csv", again)

    def test_a_policy_answers_for_a_service(self):
        run = self.listen(NORTH_ALONE, "--set=clients.quorum=1", *SPLIT, cut_after("cut"))
        (self.folder / "policy.txt").write_text(POLICY)
        self.assertNotEqual(self.join("north", "--policy=policy.txt").wait(), 0)
        lacking = self.said_by("north").partition("lacks these lines:\n")[2].partition("\n\n")[0]
        self.assertIn("send to 'server': the field 'label' of each sample, as it is", lacking)
        self.assertEqual(self.lines("run/metrics.jsonl"), [])
        (self.folder / "policy.txt").write_text(POLICY + lacking)
        self.join("north", "--policy=policy.txt")
        self.assertEqual(run.wait(), 0)

    def test_a_file_that_is_no_policy_is_refused_at_the_start(self):
        for text, words in {"read *\n": "first line must be", "baton-policy-1\nallow all\n": "'allow all'"}.items():
            (self.folder / "policy.txt").write_text(text)
            self.assertNotEqual(self.join("north", "--policy=policy.txt", token=f"@{FIXTURE}/north.token").wait(), 0)
            self.assertIn(words, self.said_by("north"))


if __name__ == "__main__":
    unittest.main()
