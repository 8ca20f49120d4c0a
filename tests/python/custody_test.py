"""What leaves an owner: `baton check` lists it, nothing crosses that should not, and rows stay with their ids."""

import csv
import json
import subprocess
import unittest

from support import BATON, Workbench, differences_from_account, wait_for


def dense(units, **more):
    return {"type": "dense", "units": units} | more


class Custody(Workbench):
    def write(self, **experiment):
        (self.folder / "e.yaml").write_text(json.dumps({"seed": 1} | experiment))

    def account(self, *words):
        done = subprocess.run([BATON, "check", "e.yaml", "--json", *words], cwd=self.folder, capture_output=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return json.loads(done.stdout)


class Vertical(Custody):
    def setUp(self):
        super().setUp()
        (self.folder / "p.csv").write_text("id,u,y\n" + "".join(f"k{i},{i},{i % 2}\n" for i in range(60)))
        (self.folder / "q.csv").write_text("id,v\n" + "".join(f"k{i},{i % 2}\n" for i in reversed(range(60))))
        layers = [dense(4, **{"from": "v"}), {"type": "tanh", "name": "q"}, dense(4, name="p", **{"from": "u"})]
        self.write(
            data=[
                {"device": "p", "train": {"csv": "p.csv", "label": "y", "field": "u"}},
                {"device": "q", "train": {"csv": "q.csv", "field": "v"}},
            ],
            models={"net": {"layers": [*layers, {"type": "concat", "from": ["p", "q"]}, "relu", dense(2)]}},
            train={"epochs": 20, "optimizer": {"type": "adam", "lr": 0.05}},
            devices={"p": {"threads": 1}, "q": {"threads": 1}},
            placement=[{"device": "q", "until": "q"}, {"device": "p"}],
            recovery={"checkpoint_every": 5},
        )

    def test_no_party_gets_the_others_weights_and_the_account_is_true(self):
        self.train("run")
        links = json.loads((self.folder / "run/links.json").read_text())["links"]
        kinds = {one["kind"] for link in links if {link["from"], link["to"]} == {"p", "q"} for one in link["tensors"]}
        self.assertEqual(kinds, {"activation", "external error"})
        self.assertEqual(differences_from_account(self.account(), self.folder / "run"), [])

    def test_new_rows_are_matched_by_id(self):
        self.train("run")
        (self.folder / "new-p.csv").write_text("id,u\nodd,5\neven,5\n")
        (self.folder / "new-q.csv").write_text("v,id\n0,even\n1,odd\n")
        self.baton("predict", "run", "--input=p=new-p.csv", "--input=q=new-q.csv", "--output=answers.csv")
        rows = csv.DictReader((self.folder / "answers.csv").read_text().splitlines())
        self.assertEqual([(row["sample"], row["label"]) for row in rows], [("odd", "1"), ("even", "0")])

    def test_ids_that_differ_only_in_spelling_are_told_so(self):
        table = (self.folder / "q.csv").read_text()
        for spelling in ["K", "k00", "k-"]:
            (self.folder / "q.csv").write_text(table.replace("k", spelling))
            self.assertIn("write the ids alike", self.baton("check", "e.yaml", status=2))


class OneOwner(Custody):
    def write_table(self, layers, **owner):
        self.write(
            data={"device": "phone", "send": ["label"], "train": {"csv": "table.csv", "label": "kind"}},
            models={"net": {"layers": [*layers, dense(3)]}},
            devices={"phone": {"threads": 1} | owner, "server": {"threads": 1}},
            placement=[{"device": "phone", "until": "cut"}, {"device": "server"}],
        )

    def run_keeping_input(self, out):
        """Returns the status of the run, and what it printed."""
        words = [BATON, "run", "e.yaml", f"--out={out}", "--metrics=127.0.0.1:0"]
        run = self.start(words, stderr=subprocess.PIPE, text=True)
        wait_for((self.folder / out / "join-token").exists, "the token")
        words = [f"--join=@{out}/join-token", "--name=phone", "--data=.", "--keep=input", f"--state={out}-state"]
        self.start([BATON + "-agent", *words], stderr=subprocess.DEVNULL)
        said = run.communicate()[1]
        return run.returncode, said

    def test_a_kept_table_may_send_its_labels(self):
        self.write_table([dense(8), {"type": "relu", "name": "cut"}], launch="join")
        status, said = self.run_keeping_input("run")
        self.assertEqual(status, 0, said)

    def test_a_cut_that_gives_the_input_away_is_warned_of_and_refused_by_its_owner(self):
        self.write_table([dense(8, name="cut")])
        self.assertIn("'input' can be read back", self.baton("check", "e.yaml"))
        self.write_table([dense(8, name="cut")], launch="join")
        status, said = self.run_keeping_input("run")
        self.assertNotEqual(status, 0)
        self.assertIn("--keep", said)

    def test_normalising_hides_nothing_in_either_precision(self):
        for norm in ["layer_norm", "batch_norm"]:
            self.write_table([dense(8), {"type": norm, "name": "cut"}])
            for precision in ["float32", "bf16"]:
                self.assertIn("can be read back", self.baton("check", "e.yaml", f"--set=train.precision={precision}"))

    def test_attention_mixes_the_tokens_of_a_frozen_embedding(self):
        (self.folder / "book.txt").write_text("the quick brown fox " * 40)
        embedding = {"type": "embedding", "vocabulary": 256, "units": 16}
        attention = {"type": "attention", "heads": 2, "causal": True, "name": "cut"}
        self.write(
            data={"device": "phone", "send": ["label"], "train": {"text": "book.txt", "sequence_length": 8}},
            models={"net": {"layers": [embedding, attention, dense(256)], "frozen": ["0.*", "cut.*"]}},
            devices={"phone": {}, "server": {}},
            placement=[{"device": "phone", "until": "cut"}, {"device": "server"}],
        )
        self.assertNotIn("can be read back", self.baton("check", "e.yaml"))

    def test_stated_shapes_give_the_account_of_the_real_files(self):
        layers = [dense(8), {"type": "relu", "name": "cut"}]
        self.write_table(layers)
        real = self.account()
        self.write_table(layers, launch="join")
        self.assertIn("shapes:", self.baton("check", "e.yaml", status=2))
        self.assertEqual(self.account("--set=data.shapes={train: {input: [320, 2], label: [320]}}"), real)
        stated = self.account(
            "--set=data.shapes={train: {input: [320, 2], label: [320]}}", "--set=data.validation=0.25"
        )
        self.write_table(layers)
        self.assertEqual(self.account("--set=data.validation=0.25"), stated)

    def test_the_planner_leaves_a_text_more_than_its_embedding(self):
        (self.folder / "book.txt").write_text("the quick brown fox " * 40)
        embedding = {"type": "embedding", "vocabulary": 256, "units": 16, "name": "tokens"}
        self.write(
            data={"device": "phone", "send": ["label"], "train": {"text": "book.txt", "sequence_length": 8}},
            models={"net": {"layers": [embedding, "gelu", dense(256), "relu", dense(256), "relu", dense(256)]}},
            devices={"phone": {"threads": 1, "emulate": {"slowdown": 50}}, "server": {"threads": 1}},
        )
        said = self.train("run")
        self.assertIn("A language model's labels are its text", said)
        self.assertNotIn("can be read back", said)
        self.assertGreater(len(self.summary("run")["stages"]), 1)
        early = "--set=placement=[{device: phone, until: '1'}, {device: server}]"
        self.assertIn("can be read back", self.baton("check", "e.yaml", early))
        late = "--set=placement=[{device: phone, until: '3'}, {device: server}]"
        self.assertNotIn("can be read back", self.baton("check", "e.yaml", late))
        self.assertIn("can be read back", self.baton("check", "e.yaml", late, "--set=models.net.frozen=[tokens.*]"))


if __name__ == "__main__":
    unittest.main()
