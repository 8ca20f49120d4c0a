"""A vertical split's rows are matched by private set intersection, once any party's files are elsewhere."""

import json
import subprocess
import unittest

from support import BATON, Workbench, differences_from_account, wait_for

SHAPES = {"p": {"u": [70, 1], "label": [70]}, "q": {"v": [65, 1]}, "r": {"w": [60, 1]}}
NO_VALIDATION = [f"--set=data.{block}.validation=" for block in range(3)]


def dense(units, source):
    return {"type": "dense", "units": units, "from": source}


class Matching(Workbench):
    def setUp(self):
        super().setUp()
        self.write_table("p", "u,y", {f"Marked-{i}": f"{i},{i % 2}" for i in range(70)})
        self.write_table("q", "v", {f"Marked-{i}": i % 2 for i in reversed(range(10, 75))})
        self.write_table("r", "w", {f"Marked-{i}": i % 5 for i in range(5, 65)})
        sources = {"p": {"field": "u", "label": "y"}, "q": {"field": "v"}, "r": {"field": "w"}}
        layers = [dense(4, "v"), {"type": "tanh", "name": "q"}, dense(4, "w"), {"type": "tanh", "name": "r"}]
        layers += [dense(4, "u") | {"name": "p"}, {"type": "concat", "from": [*"pqr"]}, "relu"]
        experiment = {
            "data": [
                {"device": party, "train": {"csv": f"{party}.csv"} | source, "unmatched": "drop", "validation": 0.2}
                for party, source in sources.items()
            ],
            "models": {"net": {"layers": [*layers, {"type": "dense", "units": 2}]}},
            "train": {"epochs": 3, "batch_size": 8},
            "devices": {party: {"threads": 1} for party in sources},
            "placement": [{"device": "q", "until": "q"}, {"device": "r", "until": "r"}, {"device": "p"}],
        }
        (self.folder / "e.yaml").write_text(json.dumps(experiment))

    def write_table(self, party, columns, rows):
        (self.folder / f"{party}.csv").write_text(f"id,{columns}\n" + "".join(f"{i},{rows[i]}\n" for i in rows))

    def train_with(self, out, joining, *words, status=0):
        """Returns what the run said."""
        sets = [f"--set=devices.{party}.launch=join" for party in joining]
        with (self.folder / "said").open("w") as said:
            run = self.start(
                [BATON, "run", "e.yaml", f"--out={out}", "--metrics=127.0.0.1:0", *sets, *words], stderr=said
            )
        wait_for(lambda: (self.folder / out / "join-token").exists() or run.poll(), "the token")
        for party in joining:
            own = [f"--join=@{out}/join-token", f"--name={party}", "--data=.", f"--state=state-{party}"]
            self.start([BATON + "-agent", *own], stderr=subprocess.DEVNULL)
        self.assertEqual(run.wait(), status, (self.folder / "said").read_text())
        return (self.folder / "said").read_text()

    def weights(self, out):
        return (self.folder / out / "net.safetensors").read_bytes()

    def stored_ids(self, out):
        files = sorted((self.folder / out / "identity/owners").glob("*.json"))
        return [set(json.loads(file.read_text())["sources"][0]["ids"]) for file in files]

    def test_the_rows_are_those_of_plain_matching_wherever_the_files_are(self):
        self.train("here")
        for joining in ("pqr", "q", "pr"):
            self.assertIn("are left out", self.train_with(joining, joining))
            self.assertEqual(self.weights(joining), self.weights("here"))

    def test_nothing_that_is_stored_follows_from_an_id_alone(self):
        for out, joining in {"one": "pqr", "other": "pqr", "mixed": "q"}.items():
            self.train_with(out, joining)
            for file in (self.folder / out).rglob("*"):
                self.assertFalse(file.is_file() and b"Marked-" in file.read_bytes(), file)
        one, other, mixed = (self.stored_ids(out) for out in ("one", "other", "mixed"))
        for ids in (one, other, mixed):
            self.assertEqual(len(ids), 3)
            self.assertGreater(len(set.intersection(*ids)), 30)
        everything = [id_ for ids in (one, other, mixed) for id_ in set.union(*ids)]
        self.assertEqual(len(everything), len(set(everything)))

    def test_a_resumed_run_has_the_same_rows_even_if_a_description_is_lost(self):
        self.train("here")
        self.train_with("run", "qr", "--set=train.epochs=1")
        self.train_with("run", "qr", "--set=train.epochs=2", "--resume")
        (self.folder / "run/identity/owners/q.json").unlink()
        self.train_with("run", "qr", "--resume")
        self.assertEqual(self.weights("run"), self.weights("here"))

    def test_no_checksum_tells_the_ids_but_other_matches_are_noticed(self):
        self.train("one", *NO_VALIDATION)
        for table in self.folder.glob("[pqr].csv"):
            table.write_text(table.read_text().replace("Marked-", "Other-"))
        self.train("other", *NO_VALIDATION)
        self.assertEqual(*((self.folder / out / "sources.json").read_text() for out in ("one", "other")))
        self.write_table("r", "w", {f"Other-{69 - i}": i % 5 for i in range(5, 65)})
        self.assertIn("has changed", self.train("one", *NO_VALIDATION, "--resume", status=2))

    def test_ids_that_differ_only_in_spelling_are_still_told_so(self):
        self.write_table("q", "v", {f"MARKED {i}": 1 for i in range(70)})
        self.assertIn("write the ids alike", self.train_with("run", "pqr", status=2))

    def test_check_says_what_each_party_learns(self):
        words = list(NO_VALIDATION)
        self.train_with("run", "pqr", *words)
        for block, (party, shapes) in enumerate(SHAPES.items()):
            words += [f"--set=devices.{party}.launch=join", f"--set=data.{block}.shapes.train={json.dumps(shapes)}"]
        statement = self.baton("check", "e.yaml", *words).split("What each party learns")[1]
        learned = dict(part.split(":\n", 1) for part in statement.split("\nFor ")[1:])
        self.assertEqual(set(learned), {"'p'", "'q'", "'r'", "the orchestrator"})
        self.assertIn("but no id", learned["the orchestrator"])
        self.assertIn("activations", learned["'p'"])
        self.assertNotIn("activations", learned["'q'"] + learned["the orchestrator"])
        self.assertIn("gives its label away", learned["'q'"])
        account = json.loads(subprocess.check_output([BATON, "check", "e.yaml", "--json", *words], cwd=self.folder))
        differences = differences_from_account(account, self.folder / "run")
        self.assertEqual([one for one in differences if "'ids'" in one], [])


if __name__ == "__main__":
    unittest.main()
