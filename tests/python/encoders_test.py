"""Pretrained encoders on sentences and pictures, from a table to their answers and exports."""

import array
import csv
import json
import math
import sys
import unittest

from support import ROOT, Workbench, differences_from_account

sys.path.append(str(ROOT / "tests/reference"))
import tiny_encoders as encoders
import tiny_models as tiny

REFERENCES = json.loads((ROOT / "tests/reference/encoders.json").read_text())
PAIRS = {"csv": "rows.csv", "text": ["first", "second"], "label": "kind", "sequence_length": 40}
DEVICES = "--set=devices={a: {threads: 1}, b: {threads: 2}}"
SPLIT = [DEVICES, "--set=placement=[{device: a, until: bert.encoder.layer.0}, {device: b}]"]


class EncoderBench(Workbench):
    def setUp(self):
        super().setUp()
        self.write_rows("rows.csv", encoders.rows())
        self.use("bert")

    def write_rows(self, name, rows):
        with (self.folder / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)

    def write_array(self, name, kind, shape, data):
        header = repr({"descr": kind, "fortran_order": False, "shape": shape}).ljust(117) + "\n"
        (self.folder / name).write_bytes(b"\x93NUMPY\x01\x00\x76\x00" + header.encode() + data)

    def use(self, family, has_head=True):
        encoders.write_model(self.folder / family, family, has_head)
        data = {"train": PAIRS, "test": PAIRS}
        if family in ("vit", "dinov2"):
            labels = array.array("q", [encoders.CLASSES.index(row["kind"]) for row in encoders.rows()])
            self.write_array("x.npy", "|u1", (encoders.SAMPLES, 3, 12, 12), encoders.pixels())
            self.write_array("y.npy", "<i8", (encoders.SAMPLES,), labels.tobytes())
            source = {"arrays": {"input": "x.npy", "label": "y.npy"}}
            data = {"train": source, "test": source, "classes": encoders.CLASSES}
        train = {"batch_size": 4, "micro_batches": 2, "shuffle": False, "optimizer": {"type": "sgd", "lr": 0.05}}
        experiment = {"data": data, "models": {"net": {"pretrained": family}}, "train": train}
        (self.folder / "e.yaml").write_text(json.dumps(experiment))

    def losses(self, out):
        return [line["loss"] for line in self.lines(f"{out}/metrics.jsonl") if "lr" in line]

    def weights(self, out):
        return tiny.read_tensors(self.folder / out / "net.safetensors")

    def logits(self, source, file="rows.csv"):
        self.baton("predict", source, f"--input={file}", "--output=out.safetensors")
        (values,) = tiny.read_tensors(self.folder / "out.safetensors").values()
        return values

    def answers(self, source, file, *flags):
        self.baton("predict", source, f"--input={file}", "--output=answers.csv", *flags)
        with (self.folder / "answers.csv").open() as answers:
            return list(csv.DictReader(answers))

    def assert_near(self, ours, theirs, within=2e-5):
        self.assertLess(max(abs(a - b) for a, b in zip(ours, theirs, strict=True)), within, (ours, theirs))


class Families(EncoderBench):
    def test_each_trains_scores_and_answers_as_in_transformers_and_so_do_its_exports(self):
        for family, reference in REFERENCES.items():
            with self.subTest(family):
                self.use(family)
                out, file = f"run-{family}", "x.npy" if family in ("vit", "dinov2") else "rows.csv"
                self.assertNotIn("warning: its config", self.train(out))
                self.assert_near(self.losses(out), reference["losses"])
                scores = self.summary(out)["models"]["net"]
                self.assert_near([scores["f1"], scores["roc_auc"]], [reference["f1"], reference["roc_auc"]])
                self.assert_near(self.logits(out, file)[:15], reference["logits"])
                self.baton("export", out, "--output=net.onnx")
                self.assert_near(self.logits("net.onnx", file)[:15], reference["logits"])
                self.baton("export", out, f"--output=exported-{family}")
                still = [f"--set=models.net.pretrained=exported-{family}", "--set=train.optimizer.lr=0"]
                self.train(f"again-{family}", *still)
                self.assert_near(self.logits(f"again-{family}", file)[:15], reference["logits"])

    def test_pictures_are_sized_as_the_model_was_trained(self):
        self.use("vit")
        self.write_array("x.npy", "|u1", (encoders.SAMPLES, 1, 18, 24), encoders.pixels())
        self.train("run")
        self.assertEqual(len(self.logits("run", "x.npy")), 3 * encoders.SAMPLES)
        said = self.baton("check", "e.yaml", "--set=models.net.transforms=[{type: resize, size: 8}]", status=2)
        self.assertIn("pictures of 12 x 12", said)


class Heads(EncoderBench):
    def test_a_new_head_is_sized_from_the_data_and_trains_where_the_rest_is_frozen(self):
        self.use("distilbert", has_head=False)
        self.train("probe", "--set=models.net.frozen=true")
        weights, name = self.weights("probe"), "embeddings.LayerNorm.bias"
        self.assertEqual(weights["distilbert." + name], tiny.drawn(name, (16,))[1])
        self.assertEqual(len(weights["classifier.bias"]), 3)
        self.assertNotIn(0, weights["classifier.bias"])
        self.train("lora", "--set=models.net.lora={rank: 2}")
        trained = {name for name in self.weights("lora") if "lora" not in name}
        self.assertEqual(trained, {f"{a}.{b}" for a in ("classifier", "pre_classifier") for b in ("weight", "bias")})
        self.assertEqual(len(self.answers("lora", "rows.csv")), encoders.SAMPLES)

    def test_a_number_and_several_labels_choose_their_loss_and_their_answers(self):
        rows = [
            {"text": row["first"], "stars": index / 7, "cat": "cat" in row["first"], "dog": "dog" in row["first"]}
            for index, row in enumerate(encoders.rows())
        ]
        (self.folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        (self.folder / "new.txt").write_bytes(b"the cat sat\r\n\rwhy\n")
        for out, label, score in [("number", "stars", "mean_absolute_error"), ("several", "[cat, dog]", "roc_auc")]:
            source = f"{{csv: rows.jsonl, text: text, label: {label}, sequence_length: 40}}"
            self.train(out, f"--set=data={{train: {source}, test: {source}}}")
            self.assertIn(score, self.summary(out)["models"]["net"])
        self.assertEqual([list(row) for row in self.answers("number", "new.txt")], [["sample", "value"]] * 2)
        first, second = self.answers("several", "new.txt")
        self.assertEqual((first["sample"], second["sample"]), ("line 1", "line 3"))
        chances = [1 / (1 + math.exp(-logit)) for logit in self.logits("several", "new.txt")[:2]]
        self.assert_near([float(first["cat"]), float(first["dog"])], chances, 1e-4)
        self.baton("export", "several", "--output=exported")
        config = json.loads((self.folder / "exported/config.json").read_text())
        self.assertEqual(config["problem_type"], "multi_label_classification")
        self.assertEqual(config["id2label"], {"0": "cat", "1": "dog"})

    def test_a_student_without_labels_takes_its_teachers_classes_and_ignores_the_padding(self):
        encoders.write_model(self.folder / "base", "bert", has_head=False)
        models = "{teacher: {pretrained: bert, frozen: true}, net: {pretrained: base, keep_layers: 2}}"
        words = [f"--set=models={models}", "--set=losses=[kd, {type: cosine, blocks: true}]", "--set=data.test="]
        words += ["--set=data.train={csv: rows.csv, text: first, sequence_length: 48}"]
        self.train("run", *words)
        for model in ("net", "teacher"):
            said = {row["label"] for row in self.answers("run", "rows.csv", f"--model={model}")}
            self.assertLessEqual(said, {"GOOD", "BAD", "FAIR"})
        self.train("padded", *words, "--set=train.batch_size=24", "--set=train.micro_batches=1")
        self.train("parts", *words, "--set=train.batch_size=24", "--set=data.train.sequence_length=64")
        self.assert_near(self.losses("parts"), self.losses("padded"), 1e-6)
        self.train("cached", *words, "--set=models.teacher.cache=true")
        self.assert_near(self.losses("cached"), self.losses("run"), 1e-6)
        said = self.baton("check", "e.yaml", *words, "--set=models.teacher.pretrained=base", status=2)
        self.assertIn("new and never trained", said)

    def test_classes_keep_their_names_in_a_run_that_orders_them_otherwise(self):
        self.train("first")
        answers = self.answers("first", "rows.csv")
        turned = ["--set=data.classes=[good, fair, bad]", "--set=train.optimizer.lr=0"]
        self.train("turned", "--set=models.net={run: first}", *turned)
        self.baton("export", "turned", "--output=exported")
        self.train("again", "--set=models.net={pretrained: exported}", turned[1])
        self.assertEqual([self.answers(out, "rows.csv") for out in ("turned", "again")], [answers] * 2)
        models = "--set=models={teacher: {run: first, frozen: true}, net: {pretrained: exported}}"
        self.train("taught", models, "--set=losses=[kd]", *turned)
        self.assertLess(max(self.losses("taught")), 1e-5)
        said = self.baton("check", "e.yaml", "--set=models.net.outputs=[good, bad, fair]", status=2)
        self.assertIn("but the labels are 'bad'", said)

    def test_several_labels_are_matched_by_name_and_taught_one_by_one(self):
        flags = [{word: int(word in row["first"]) for word in ("cat", "dog")} for row in encoders.rows()]
        self.write_rows("rows.csv", [row | own for row, own in zip(encoders.rows(), flags, strict=True)])

        def data(label):
            return f"--set=data={{train: {{csv: rows.csv, text: first, label: {label}, sequence_length: 40}}}}"

        self.train("first", data("[cat, dog]"))
        answers = self.answers("first", "rows.csv")
        earlier = ["--set=models.net={run: first}", "--set=train.optimizer.lr=0"]
        self.train("turned", data("[dog, cat]"), *earlier)
        self.assertEqual(self.answers("turned", "rows.csv"), answers)
        self.assertIn("this data has one", self.baton("check", "e.yaml", data("dog"), *earlier, status=2))
        test = "--set=data.test={csv: rows.csv, label: [DOG, CAT]}"
        self.assertIn("in the order", self.baton("check", "e.yaml", data("[cat, dog]"), test, status=2))
        pair = [data("null"), "--set=models={teacher: {run: first, frozen: true}, net: {pretrained: bert}}"]
        self.baton("export", "first", "--output=exported")
        pair.append("--set=models.net.pretrained=exported")
        self.assertIn("takes a softmax", self.baton("check", "e.yaml", *pair, "--set=losses=[kd]", status=2))
        self.train("taught", *pair, earlier[1], "--set=losses=[{type: binary_cross_entropy, target: teacher}]")
        self.assertEqual(self.answers("taught", "rows.csv"), answers)

    def test_labels_that_are_numbers_do_not_take_the_names_of_the_stored_head(self):
        self.write_rows("rows.csv", [row | {"kind": encoders.CLASSES.index(row["kind"])} for row in encoders.rows()])
        self.train("run")
        self.assertLessEqual({row["label"] for row in self.answers("run", "rows.csv")}, set("012"))

    def test_a_teacher_of_other_classes_is_refused(self):
        self.write_rows("rows.csv", [row | {"kind": row["kind"] + "ish"} for row in encoders.rows()])
        models = "--set=models={teacher: {pretrained: bert, frozen: true}, net: {pretrained: bert}}"
        self.assertIn("has the classes 'GOOD'", self.baton("check", "e.yaml", models, "--set=losses=[kd]", status=2))


class Sentences(EncoderBench):
    def test_an_owner_sends_no_token_and_a_crash_changes_no_bit(self):
        self.train("one")
        owned = [*SPLIT, "--set=data.device=a", "--set=data.send=[label]"]
        self.assertIn("only the data's owner knows", self.baton("check", "e.yaml", *owned, status=2))
        owned.append(f"--set=data.classes={encoders.CLASSES}")
        self.train("owned", *owned)
        said = self.baton("check", "e.yaml", "--json", *owned)
        account = json.loads(said[said.index("{") :])
        self.assertEqual(differences_from_account(account, self.folder / "owned"), [])
        self.assertNotIn("input", [one.get("name") for link in account["links"] for one in link["tensors"]])
        early = self.baton("check", "e.yaml", *owned, "--set=placement.0.until=bert.embeddings")
        self.assertIn("'input' can be read back", early)
        self.train("killed", *SPLIT, "--set=faults=[{at_step: 3, kill: b}]")
        self.assertEqual(self.weights("owned"), self.weights("one"))
        self.assertEqual(self.weights("killed"), self.weights("one"))
        self.assert_near(self.logits("owned", "a=rows.csv"), self.logits("one"), 1e-6)

    def test_clients_train_on_their_own_sentences(self):
        for index in range(2):
            self.write_rows(f"site-{index}.csv", encoders.rows()[index::2])
        data = json.dumps({"device": "sites", "train": PAIRS | {"csv": "site-{index}.csv"}})
        clients = ["--set=devices={sites: {count: 2}}", "--set=clients={scheme: fedavg}", f"--set=data={data}"]
        self.train("run", *clients)
        self.assertLessEqual({row["label"] for row in self.answers("run", "rows.csv")}, set(encoders.CLASSES))

    def test_the_labels_may_be_with_another_party(self):
        rows = [row | {"id": index} for index, row in enumerate(encoders.rows())]
        self.write_rows("texts.csv", rows[::-1])
        self.write_rows("labels.csv", [{"id": row["id"], "kind": row["kind"]} for row in rows])
        texts = {"device": "a", "id": "id", "train": PAIRS | {"csv": "texts.csv", "label": None}}
        labels = {"device": "b", "id": "id", "train": {"csv": "labels.csv", "label": "kind"}}
        labels["classes"] = encoders.CLASSES
        whole = ["--set=train.batch_size=24", "--set=train.epochs=2"]
        self.train("one", *whole)
        self.train("two", *whole, *SPLIT, f"--set=data={json.dumps([labels, texts])}")
        self.assert_near(self.losses("two"), self.losses("one"), 1e-5)

    def test_a_vocab_txt_stands_in_for_the_tokenizer(self):
        self.train("json")
        renamed = dict(zip(tiny.SPECIAL, ["[UNK]", "[CLS]", "[SEP]", "[PAD]"], strict=True))
        tokens = [renamed.get(token, token) for token in encoders.tokenizer("bert")["model"]["vocab"]]
        for name in ("tokenizer.json", "tokenizer_config.json"):
            (self.folder / "bert" / name).unlink()
        (self.folder / "bert/vocab.txt").write_text("\r\n".join([*tokens, "[MASK]"]))
        self.write_rows("rows.csv", [row | {"first": row["first"].upper()} for row in encoders.rows()])
        self.train("txt")
        self.assertEqual(self.weights("txt"), self.weights("json"))
        for setting, cause in [
            ({"tokenizer_class": "BertJapaneseTokenizer"}, "Japanese"),
            ({"never_split": ["a-b"]}, "never_split"),
        ]:
            (self.folder / "bert/tokenizer_config.json").write_text(json.dumps(setting))
            self.assertIn(cause, self.baton("check", "e.yaml", status=2))

    def test_a_column_of_sentences_is_told_about_text(self):
        said = self.baton("check", "e.yaml", "--set=data={train: {csv: rows.csv, label: kind}}", status=2)
        self.assertIn("under 'text'", said)

    def test_a_table_of_one_column_may_have_any_marks_in_its_sentences(self):
        self.train("run", "--set=data={train: {csv: rows.csv, text: first, label: kind, sequence_length: 40}}")
        lines = "the cat; the dog; why\nred, blue; a\n"
        (self.folder / "new.csv").write_text("first\n" + lines)
        (self.folder / "new.txt").write_text(lines)
        self.assertEqual(self.logits("run", "new.csv"), self.logits("run", "new.txt"))

    def test_bad_lines_are_named_or_skipped(self):
        lines = [json.dumps(row | {"first": "two\nlines"}) for row in encoders.rows()]
        source = "--set=data={train: {csv: rows.jsonl, text: first, label: kind, sequence_length: 40}}"
        for bad, cause in [
            ("[1]", "line 3: it must be an object"),
            ('{"first": "a"', "line 3: it is no JSON"),
            ('{"first": "a"}', "row 3: its label, 'kind', is missing"),
        ]:
            (self.folder / "rows.jsonl").write_text("\n".join([*lines[:2], bad, *lines[2:]]))
            self.assertIn(cause, self.baton("check", "e.yaml", source, status=2))
            self.assertIn("skipped 1 bad", self.baton("check", "e.yaml", source, "--set=data.bad_samples=skip"))
        (self.folder / "rows.jsonl").write_text('{"first": "a", "kind": ["x", "y"]}')
        self.assertIn("holds lists or objects", self.baton("check", "e.yaml", source, status=2))
        (self.folder / "rows.jsonl").write_text(json.dumps(encoders.rows()))
        self.assertIn("one JSON list", self.baton("check", "e.yaml", source, status=2))
        (self.folder / "rows.jsonl").write_text('{"x": 1, "meta": [], "y": "a"}\n{"x": 2, "y": "b"}')
        table = ["--set=data={train: {csv: rows.jsonl, label: y, drop: [meta]}}"]
        self.baton("check", "e.yaml", *table, "--set=models.net={layers: [{type: dense, units: 2}]}")


if __name__ == "__main__":
    unittest.main()
