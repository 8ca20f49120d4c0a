"""A model's preparation follows it into other experiments, and clients agree on one."""

import csv
import json
import random
import shutil
import statistics
import struct
import subprocess
import unittest

from support import BATON, ROOT, Workbench, wait_for

LEARNING = {"epochs": 20, "optimizer": {"type": "adam", "lr": 0.05}}
# The weights stay as they are, so the scores are those of the model as it came.
STANDING = {"steps": 1, "optimizer": {"type": "sgd", "lr": 1e-12}}
NET = {"layers": [{"type": "dense", "units": 8}, {"type": "relu", "name": "cut"}, {"type": "dense", "units": 3}]}


class Patients(Workbench):
    """The band of an age is the label, so a model is right only with the statistics that it learned with."""

    def write_patients(self, name, ages, wards="abc", columns=("age", "ward", "band"), count=150):
        rng = random.Random(name)
        rows = [{"age": round(rng.uniform(*ages), 1), "ward": rng.choice(wards)} for _ in range(count)]
        with (self.folder / name).open("w") as file:
            writer = csv.DictWriter(file, columns, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(row | {"band": ["young", "middle", "old"][int(row["age"] // 30)]} for row in rows)
        return rows

    def write_experiment(self, table, models=None, source=None, data=None, **more):
        train = {"csv": table, "label": "band"}
        block = {"train": train | (source or {}), "test": train} | (data or {})
        experiment = {"seed": 1, "data": block, "models": models or {"net": NET}, "train": LEARNING} | more
        (self.folder / "e.yaml").write_text(json.dumps(experiment))

    def run_on(self, out, table, *arguments, status=0, **more):
        self.write_experiment(table, *arguments, **more)
        return self.train(out, status=status)

    def scores(self, out, model="net"):
        return self.summary(out)["models"][model]

    def evaluate(self, run, table):
        text = self.baton("eval", run, "--json", f"--set=data.test.csv={self.folder / table}")
        return json.loads(text[text.index("{") :])

    def predict(self, source, table):
        self.baton("predict", source, f"--input={table}", "--output=answers.csv")
        return list(csv.DictReader((self.folder / "answers.csv").read_text().splitlines()))

    def columns(self, out):
        fields = json.loads((self.folder / out / "sources.json").read_text())
        return {column["name"]: column for column in fields["agreed"]["input"]["columns"]}


class TrainedModels(Patients):
    def setUp(self):
        super().setUp()
        self.write_patients("all.csv", (0, 89))
        self.write_patients("older.csv", (40, 89), wards="bc", columns=("band", "ward", "age"))
        self.run_on("first", "all.csv")
        self.right = self.evaluate("first", "older.csv")
        self.assertGreater(self.right["accuracy"], 0.9)

    def test_new_data_follows_a_run_and_its_export(self):
        self.baton("export", "first", "--output=first.onnx")
        for out, origin in {"of-run": {"run": "first"}, "of-export": {"onnx": "first.onnx"}}.items():
            self.run_on(out, "older.csv", {"net": origin}, train=STANDING)
            self.assertAlmostEqual(self.scores(out)["loss"], self.right["loss"], places=5)
            self.assertEqual(self.predict(out, "all.csv"), self.predict("first", "all.csv"))

    def test_classes_in_another_order_are_matched_by_name(self):
        classes = {"classes": ["young", "old", "middle"]}
        self.run_on("next", "older.csv", {"net": {"run": "first"}}, data=classes, train=STANDING)
        self.assertAlmostEqual(self.scores("next")["loss"], self.right["loss"], places=5)

    def test_two_teachers_each_keep_their_own(self):
        self.write_patients("wide.csv", (20, 70), columns=("ward", "age", "band"))
        self.run_on("second", "wide.csv")
        models = {"one": {"run": "first", "frozen": True}, "two": {"run": "second", "frozen": True}, "net": NET}
        losses = [{"type": "kd", "prediction": "net", "target": ["one", "two"]}, {"type": "cross_entropy"}]
        self.run_on("next", "older.csv", models, losses=losses)
        self.assertAlmostEqual(self.scores("next", "one")["loss"], self.right["loss"], places=5)
        self.assertAlmostEqual(self.scores("next", "two")["loss"], self.evaluate("second", "older.csv")["loss"], 5)

    def test_data_that_cannot_follow_is_refused(self):
        self.write_patients("narrow.csv", (0, 89), columns=("age", "band"))
        self.assertIn("no column 'ward'", self.run_on("a", "narrow.csv", {"net": {"run": "first"}}, status=2))
        (self.folder / "other.csv").write_text("age,ward,band\n1,a,child\n50,b,adult\n")
        self.assertIn("'child'", self.run_on("b", "other.csv", {"net": {"run": "first"}}, status=2))
        head = {"run": "first", "layers": [{"type": "dense", "units": 2, "from": "cut", "name": "head"}]}
        self.run_on("c", "other.csv", {"net": head})
        self.assertEqual([row["label"] for row in self.predict("c", "other.csv")], ["child", "adult"])


class OtherData(Workbench):
    def test_a_text_gets_the_numbers_of_the_models_characters(self):
        layers = [{"type": "embedding", "vocabulary": 3, "units": 8}, {"type": "dense", "units": 3}]
        for name, text, model, train in [
            ("first", "abc" * 40 + "cb" * 60, {"layers": layers}, LEARNING),
            ("next", "cb" * 60, {"run": "first"}, STANDING),
        ]:
            (self.folder / f"{name}.txt").write_text(text)
            source = {"text": f"{name}.txt", "unit": "characters", "sequence_length": 8}
            data = {"train": source, "test": source | {"text": "test.txt"}}
            (self.folder / "test.txt").write_text("cb" * 20)
            (self.folder / "e.yaml").write_text(json.dumps({"data": data, "models": {"net": model}, "train": train}))
            self.train(name)
        first, following = (self.summary(name)["models"]["net"]["loss"] for name in ["first", "next"])
        self.assertAlmostEqual(first, following, places=5)

    def test_an_owners_characters_are_not_taken_for_bytes(self):
        (self.folder / "book.txt").write_text("abc" * 40)
        layers = [{"type": "embedding", "vocabulary": 128, "units": 8}, {"type": "dense", "units": 128}]
        data = {"device": "a", "train": {"text": "book.txt", "unit": "characters", "sequence_length": 8}}
        experiment = {"data": data, "models": {"net": {"layers": layers}}, "devices": {"a": {}}}
        (self.folder / "e.yaml").write_text(json.dumps(experiment))
        self.train("first")
        self.train("next", "--set=models.net={run: first}")
        said = self.train("bytes", "--set=models.net={run: first}", "--set=data.train.unit=bytes", status=2)
        self.assertIn("unit: characters", said)

    def test_an_export_is_not_normalised_twice(self):
        normalised = "--set=data.transforms=[{type: normalize, mean: 2, std: 3}]"
        self.train("first", normalised)
        self.baton("export", "first", "--output=first.onnx")
        standing = [f"--set=train={json.dumps(STANDING)}", "--set=placement=[{device: server}]"]
        self.train("next", normalised, "--set=models.net={onnx: first.onnx}", *standing)
        first, following = (self.summary(name)["models"]["net"]["loss"] for name in ["first", "next"])
        self.assertAlmostEqual(first, following, places=5)


class Sites(Patients):
    def setUp(self):
        super().setUp()
        self.rows = self.write_patients("site-0.csv", (0, 50), wards="ab", count=200)
        self.rows += self.write_patients("site-1.csv", (35, 89), wards="bc", columns=("ward", "band", "age"), count=90)
        self.write_patients("all.csv", (0, 89))

    def write_sites(self, device=None, **more):
        devices = {"site": {"count": 2, "threads": 1} | (device or {})}
        group = {"data": {"device": "site"}, "devices": devices, "clients": {"scheme": "data_parallel"}}
        self.write_experiment("site-{index}.csv", **group, **more)

    def test_clients_agree_on_what_one_table_of_all_rows_would_give(self):
        self.write_sites()
        self.assertRegex(self.baton("check", "e.yaml"), "before the start +statistics")
        self.train("run")
        columns, ages = self.columns("run"), [row["age"] for row in self.rows]
        self.assertAlmostEqual(columns["age"]["mean"], statistics.fmean(ages))
        self.assertAlmostEqual(columns["age"]["deviation"], statistics.pstdev(ages))
        self.assertEqual(columns["ward"]["categories"], ["a", "b", "c"])
        self.assertGreater(self.scores("run")["accuracy"], 0.9)
        (self.folder / "new.csv").write_text("ward,age\nc,10\na,45\na,80\n")
        self.assertEqual([row["label"] for row in self.predict("run", "new.csv")], ["young", "middle", "old"])

    def test_clients_that_join_by_hand_end_with_the_same_bits(self):
        self.write_sites()
        self.train("local")
        self.write_sites({"launch": "join"})
        run = self.start([BATON, "run", "e.yaml", "--out=run", "--metrics=127.0.0.1:0"])
        wait_for((self.folder / "run/join-token").exists, "the token")
        for name in ["site-0", "site-1"]:
            words = ["--join=@run/join-token", f"--name={name}", "--data=.", f"--state=state/{name}"]
            self.start([BATON + "-agent", *words], stderr=subprocess.DEVNULL)
        self.assertEqual(run.wait(), 0)
        self.assertEqual(self.columns("run"), self.columns("local"))
        self.assertEqual(tensors_of(self.folder / "run"), tensors_of(self.folder / "local"))

    def test_spellings_that_differ_between_sites_are_warned_of(self):
        (self.folder / "site-1.csv").write_text("age,ward,band\n70,A,Young\n80,A,Young\n")
        self.write_sites()
        said = self.baton("check", "e.yaml")
        self.assertIn("'ward' has both 'A' and 'a'", said)
        self.assertIn("'band' has both 'Young' and 'young'", said)

    def test_a_site_whose_classes_are_all_numbers_is_told_the_key(self):
        (self.folder / "site-1.csv").write_text("age,ward,band\n70,a,3\n80,a,3\n")
        self.write_sites()
        self.assertIn('categories: ["band"]', self.baton("check", "e.yaml", status=2))
        self.baton("check", "e.yaml", "--set=data.train.categories=[band]")

    def test_a_small_sites_samples_count_like_all_others(self):
        """At a tiny rate, an epoch moves the weights by the mean gradient of all rows, however they are dealt."""
        both = [(self.folder / f"site-{index}.csv").read_text().splitlines() for index in range(2)]
        turned = [",".join([age, ward, band]) for ward, band, age in (line.split(",") for line in both[1][1:])]
        (self.folder / "both.csv").write_text("\n".join(both[0] + turned))
        self.write_sites()
        self.train("sites", "--set=train={batch_size: 20, optimizer: {type: sgd, lr: 1e-4}}")
        self.write_experiment("both.csv")
        self.train("pooled", "--set=train={batch_size: 290, optimizer: {type: sgd, lr: 1e-3}}")
        for value, expected in zip(tensors_of(self.folder / "sites"), tensors_of(self.folder / "pooled"), strict=True):
            self.assertAlmostEqual(value, expected, delta=1e-6)

    def test_what_stayed_with_an_owner_is_missed_in_a_run_and_in_its_export(self):
        self.run_on("first", "all.csv", data={"device": "a"}, devices={"a": {}})
        self.baton("export", "first", "--output=first.onnx")
        for out, origin in {"of-run": {"run": "first"}, "of-export": {"onnx": "first.onnx"}}.items():
            self.assertIn("stayed with the data's owner", self.run_on(out, "site-0.csv", {"net": origin}, status=2))
            self.run_on(out, "all.csv", {"net": origin})

    def test_an_added_client_takes_the_preparation_of_the_first_ones(self):
        self.write_sites()
        self.train("run")
        agreed = json.loads((self.folder / "run/sources.json").read_text())["agreed"]
        self.write_patients("site-2.csv", (0, 89))
        self.train("run", "--resume", "--set=devices.site.count=3", "--set=train.epochs=50")
        self.assertEqual([line["device"] for line in self.events("added")], ["site-2"])
        self.assertEqual(json.loads((self.folder / "run/sources.json").read_text())["agreed"], agreed)

    def test_columns_that_differ_are_named(self):
        (self.folder / "site-1.csv").write_text("years,ward,band\n70,a,old\n80,a,old\n")
        self.write_sites()
        self.assertIn("only 'site-0' has 'age'; only 'site-1' has 'years'", self.train("run", status=2))

    def test_stored_runs_go_on_with_the_statistics_that_they_had(self):
        """In version 1 each site had its own, and in version 2 they are pooled."""
        for name in ["sites-1", "sites-2"]:
            run = shutil.copytree(ROOT / "tests/fixtures" / name, self.folder / name)
            self.baton("run", run / "experiment.yaml", "--resume", "--set=train.epochs=4", "--metrics=127.0.0.1:0")
            for value, expected in zip(tensors_of(run), tensors_of(run, "after-4-epochs"), strict=True):
                self.assertAlmostEqual(value, expected, places=5)


def tensors_of(run, name="net"):
    content = (run / f"{name}.safetensors").read_bytes()
    return list(memoryview(content[8 + struct.unpack_from("<Q", content)[0] :]).cast("f"))


if __name__ == "__main__":
    unittest.main()
