"""One language model teaches another: the top classes, the kept cache, written answers, and smaller students."""

import json
import os
import re
import unittest
from pathlib import Path

from language import LanguageBench, tiny
from support import ROOT, differences_from_account

REFERENCES = json.loads((ROOT / "tests/reference/teaching.json").read_text())
APART = [
    "--set=devices={a: {threads: 1}, b: {threads: 2}, c: {threads: 1}}",
    "--set=placement=[{device: a, model: teacher, until: transformer.h.0}, {device: b, model: teacher}, "
    "{device: c, model: net, until: model.layers.0}, {device: a, model: net}]",
]
KILLED = [*APART, "--set=faults=[{at_step: 3, kill: c}]", "--set=recovery.checkpoint_every=2"]
CACHED = "--set=models.teacher.cache=true"
FOUND = "come from an earlier run"


class TeachingBench(LanguageBench):
    def setUp(self):
        super().setUp()
        tiny.write_model(self.folder / "teacher", "gpt2")
        self.use("llama", {})
        experiment = json.loads((self.folder / "e.yaml").read_text())
        experiment["models"] = {"teacher": {"pretrained": "teacher", "frozen": True}} | experiment["models"]
        experiment["losses"] = [REFERENCES["forward"]["term"]]
        experiment["train"]["steps"] = 6
        (self.folder / "e.yaml").write_text(json.dumps(experiment))

    def term_of(self, case, **more):
        return f"--set=losses=[{json.dumps(REFERENCES[case]['term'] | more)}]"

    def assert_taught_as(self, case, out):
        # The teacher's probabilities are rounded to 0.05%.
        self.assert_near(self.losses(out), REFERENCES[case]["losses"], 3e-5)

    def assert_is_accounted(self, out, *words):
        account = json.loads(self.baton("check", "e.yaml", "--json", *words))
        self.assertEqual(differences_from_account(account, self.folder / out), [])


class TopClasses(TeachingBench):
    def test_each_divergence_trains_as_in_trl(self):
        for case in ("forward", "reverse", "jsd"):
            with self.subTest(case):
                self.train(case, self.term_of(case))
                self.assert_taught_as(case, case)

    def test_cuts_and_a_crash_change_no_bit_and_only_the_top_classes_cross(self):
        self.train("one")
        self.train("killed", *KILLED)
        self.assertEqual(self.weights("killed"), self.weights("one"))
        self.assertEqual(self.summary("killed")["recoveries"], 1)
        said = self.baton("check", "e.yaml", *APART)
        sent = said[said.index("'b' sends") : said.index("'c' sends")]
        self.assertEqual(set(re.findall(r"(\w+) \[\d+, \d+, (\d+)\]", sent)), {("uint8", "32"), ("float32", "1")})

    def test_a_teacher_whose_head_is_padded_teaches_the_same(self):
        self.train("plain")
        shapes = tiny.weight_shapes(tiny.FAMILIES["gpt2"]) | {"transformer.wte.weight": (tiny.VOCABULARY + 60, 32)}
        tensors = {name: tiny.drawn(name, shape) for name, shape in shapes.items()}
        tiny.write_tensors(self.folder / "teacher/model.safetensors", tensors)
        self.change_json("../teacher/config.json", vocab_size=tiny.VOCABULARY + 60)
        self.train("padded")
        self.assertEqual(self.weights("padded"), self.weights("plain"))
        self.assertIn("without 'top_k'", self.train("whole", "--set=losses=[kd]"))

    def test_all_classes_as_the_top_ones_give_the_whole_divergence(self):
        self.train("whole", "--set=losses=[{type: kd, divergence: jsd}]", "--set=train.steps=2")
        self.train("top", "--set=losses=[{type: kd, divergence: jsd, top_k: 2100}]", "--set=train.steps=2")
        self.assert_near(self.losses("top"), self.losses("whole"), 1e-3)

    def test_quantised_models_with_adapters_teach_and_learn_about_the_same(self):
        quantised = ["--set=models.teacher.quantize=int8", "--set=models.net.quantize=int8"]
        self.train("run", *quantised, "--set=models.net.lora={rank: 4}", "--set=train.optimizer.lr=1", *APART)
        self.assertAlmostEqual(self.losses("run")[0], REFERENCES["forward"]["losses"][0], delta=1e-3)
        self.train("still", *quantised, "--set=models.net.lora={rank: 4}", "--set=train.optimizer.lr=0")
        self.assertLess(self.losses("run")[-1], self.losses("still")[-1])

    def test_an_owners_labels_stay_though_the_teacher_is_elsewhere(self):
        self.train("one")
        placement = "--set=placement=[{device: b, model: teacher}, {device: a, model: net}]"
        self.train("owned", APART[0], placement, "--set=data.device=a", "--set=data.send=[input]")
        self.assertEqual(self.weights("owned"), self.weights("one"))

    def test_another_tokenizer_of_the_same_size_is_refused(self):
        file = tiny.tokenizer("smollm")
        vocabulary = file["model"]["vocab"]
        vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
        (self.folder / "teacher/tokenizer.json").write_text(json.dumps(file))
        self.assertIn("must number their tokens alike", self.baton("check", "e.yaml", status=2))


class KeptCache(TeachingBench):
    def kept(self):
        return sorted(Path(os.environ["XDG_CACHE_HOME"]).glob("baton/teachers/*"))

    def test_a_sweep_runs_the_teacher_once_and_gets_the_same_bits(self):
        self.assertIn("are kept for other runs", self.train("first", CACHED, *APART))
        self.assert_taught_as("forward", "first")
        self.assert_is_accounted("first", CACHED, *APART)
        self.assertIn(FOUND, self.train("again", CACHED, "--set=models.teacher.cache={memory: 1KiB}"))
        self.assertEqual(self.weights("again"), self.weights("first"))
        other_student = ["--set=models.net.keep_layers=1", "--set=seed=5", "--set=train.optimizer.lr=0.5"]
        self.assertIn(FOUND, self.train("other", CACHED, *other_student, "--set=losses.0.divergence=reverse"))
        self.assertEqual(len(self.kept()), 1)
        self.assertNotIn(FOUND, self.baton("verify", "again", "--from-start"))

    def test_with_a_kept_cache_all_but_its_filling_crosses(self):
        self.train("first", CACHED, *APART)
        self.assertIn(FOUND, self.train("again", CACHED, *APART))
        account = json.loads(self.baton("check", "e.yaml", "--json", CACHED, *APART))
        for link in account["links"]:
            link["tensors"] = [one for one in link["tensors"] if one["when"] != "filling the cache"]
        self.assertEqual(differences_from_account(account, self.folder / "again"), [])

    def test_a_cache_of_anything_else_is_not_used(self):
        short = [CACHED, "--set=train.steps=1", "--set=data.test="]
        self.train("first", *short)
        changes = ["losses.0.temperature=3", "losses.0.top_k=9", "models.teacher.quantize=int8", "data.train.limit=39"]
        for number, change in enumerate([*changes, "train.precision=bf16", "models.teacher.keep_layers=1"]):
            self.assertNotIn(FOUND, self.train(f"run{number}", *short, f"--set={change}"), change)
        weights = self.folder / "teacher/model.safetensors"
        changed = bytearray(weights.read_bytes())
        changed[-3] ^= 1
        weights.write_bytes(changed)
        self.assertNotIn(FOUND, self.train("weights", *short))
        self.write_chat([{"messages": messages} for messages in tiny.conversations()[::-1]])
        self.assertNotIn(FOUND, self.train("data", *short))

    def test_a_cache_that_crossed_a_lossy_link_is_not_used_where_none_is_crossed(self):
        lossy = [CACHED, *APART, "--set=links.activations=int8", "--set=train.steps=1"]
        self.train("crossed", *lossy)
        self.assertIn(FOUND, self.train("again", *lossy))
        self.assertNotIn(FOUND, self.train("near", *lossy, "--set=placement.1.device=a"))

    def test_a_damaged_cache_is_filled_again(self):
        self.train("first", CACHED)
        (file,) = self.kept()
        whole = file.read_bytes()
        for number, damaged in enumerate([whole[:-9], whole[:-1] + bytes([whole[-1] ^ 1]), whole[:5]]):
            file.write_bytes(damaged)
            self.assertNotIn(FOUND, self.train(f"run{number}", CACHED))
            self.assertEqual(file.read_bytes(), whole)

    def test_the_folder_stays_within_its_limit_and_may_be_unwritable(self):
        self.train("first", CACHED)
        (first,) = self.kept()
        limit = f"--set=models.teacher.cache={{disk: {first.stat().st_size * 3 // 2}B}}"
        self.train("second", limit, "--set=losses.0.temperature=3")
        self.assertEqual(len(self.kept()), 1)
        self.assertFalse(first.exists())
        self.train("unkept", "--set=models.teacher.cache={keep: false}")
        self.assertFalse(first.exists())
        self.assertIn("are not kept", self.train("blocked", "--set=models.teacher.cache={folder: e.yaml/cache}"))
        self.assertEqual(self.weights("blocked"), self.weights("first"))


class WrittenAnswers(TeachingBench):
    def write_prompts(self):
        talks = enumerate(tiny.conversations())
        self.write_chat([{"prompt": talk[:-1]} if index % 3 else {"messages": talk} for index, talk in talks])
        return [self.term_of("prompts"), "--set=models.teacher.answers={max_tokens: 5}"]

    def on_policy(self, temperature):
        return self.term_of("on_policy", on_policy={"share": 0.5, "max_tokens": 5, "temperature": temperature})

    def test_the_teacher_answers_prompts_as_in_transformers(self):
        words = self.write_prompts()
        self.train("run", *words, *APART)
        self.assert_taught_as("prompts", "run")
        self.assert_is_accounted("run", *words, *APART)
        scores = json.loads(self.baton("eval", "run", "--json"))
        self.assertEqual(scores["loss"], self.summary("run")["models"]["net"]["loss"])

    def test_drawn_answers_survive_a_crash_and_are_kept_with_the_cache(self):
        words = [*self.write_prompts(), "--set=models.teacher.answers.temperature=1", "--set=train.shuffle=true"]
        self.train("one", *words)
        self.train("killed", *words, *KILLED)
        self.assertEqual(self.weights("killed"), self.weights("one"))
        self.train("filled", *words, CACHED)
        self.assert_near(self.losses("filled"), self.losses("one"), 1e-5)
        self.assertIn(FOUND, self.train("found", *words, CACHED))
        self.assertEqual(self.weights("found"), self.weights("filled"))
        self.assertNotIn(FOUND, self.train("seed", *words, CACHED, "--set=seed=9"))

    def test_each_form_of_a_prompt_is_taken_only_where_a_teacher_can_answer(self):
        question = [{"role": "user", "content": "why"}]
        self.write_chat([{"prompt": "why"}, {"prompt": question}, {"messages": question}, {"instruction": "why"}])
        said = self.train("run", "--set=train={steps: 4, batch_size: 1, optimizer: {type: sgd, lr: 0}}")
        self.assertIn("4 of the 4 samples have no answer", said)
        self.assertIn("assistant\n  ⟦what the teacher writes⟧\n", self.baton("check", "e.yaml"))
        self.assertIn("'labelled' takes", self.baton("check", "e.yaml", "--set=data.labelled=2", status=2))
        self.assertEqual(len(set(self.losses("run"))), 1)
        alone = ["--set=models={net: {pretrained: model}}", "--set=losses="]
        self.assertIn("'completion' is missing", self.baton("check", "e.yaml", *alone, status=2))

    def test_the_student_writes_as_in_transformers(self):
        self.train("run", self.on_policy(0), *APART)
        self.assert_taught_as("on_policy", "run")
        self.assert_is_accounted("run", self.on_policy(0), *APART)

    def test_what_the_student_draws_survives_cuts_a_crash_and_a_resume(self):
        drawn = self.on_policy(1)
        self.train("one", drawn)
        self.train("killed", drawn, *KILLED)
        self.train("resumed", drawn, "--set=train.steps=3")
        self.train("resumed", drawn, "--resume")
        self.assertEqual({self.weights(out) for out in ("killed", "resumed")}, {self.weights("one")})
        self.baton("verify", "one", "--from-start")
        self.train("seed", drawn, "--set=seed=9")
        self.assertEqual(self.losses("seed")[0], self.losses("one")[0])
        self.assertNotEqual(self.losses("seed")[1], self.losses("one")[1])

    def test_the_student_does_not_take_its_own_answers_as_labels(self):
        terms = "--set=losses=[cross_entropy, {type: kd, top_k: 8, on_policy: {share: 0.5, max_tokens: 3}}]"
        self.assertIn("gets no cache", self.train("run", terms, CACHED))
        self.assertEqual([loss > 5 for loss in self.losses("run")], [True, False] * 3)
        for change, cause in [
            ("control=net", "an experiment of its own"),
            ("data.train.pack=true", "'pack'"),
            ("data.labelled=3", "'labelled'"),
        ]:
            said = self.baton("check", "e.yaml", terms, "--set=data.test=", f"--set={change}", status=2)
            self.assertIn(cause, said)


class KeptLayers(TeachingBench):
    def test_a_student_of_some_blocks_learns_their_outputs_and_is_exported_as_a_smaller_model(self):
        words = ["--set=models.teacher.pretrained=model", "--set=models.net.keep_layers=[1]"]
        self.train("run", *words, "--set=losses=[{type: kd, top_k: 8}, {type: mse, blocks: true, weight: 0.1}]")
        pair = "{type: mse, prediction: net.model.layers.0, target: teacher.model.layers.1, weight: 0.1}"
        self.train("pair", *words, f"--set=losses=[{{type: kd, top_k: 8}}, {pair}]")
        self.assertEqual(self.weights("run"), self.weights("pair"))
        self.baton("export", "run", "--output=small")
        self.assertEqual(json.loads((self.folder / "small/config.json").read_text())["num_hidden_layers"], 1)
        self.assertEqual(self.generate("small")["tokens"], self.generate("run")["tokens"])

    def test_the_kept_blocks_are_numbered_anew(self):
        self.train("run", "--set=models.net.keep_layers=[1]", "--set=train.optimizer.lr=0", "--set=train.steps=1")
        name = "model.layers.{}.mlp.up_proj.weight"
        kept = tiny.read_tensors(self.folder / "run/net.safetensors")
        self.assertEqual(kept[name.format(0)], tiny.drawn(name.format(1), (40, 32))[1])
        self.assertNotIn(name.format(1), kept)
        for wrong, cause in [("[1, 0]", "rising order"), ("[2]", "keep_layers"), ("3", "keep_layers")]:
            self.assertIn(cause, self.baton("check", "e.yaml", f"--set=models.net.keep_layers={wrong}", status=2))


if __name__ == "__main__":
    unittest.main()
