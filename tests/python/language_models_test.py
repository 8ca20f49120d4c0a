"""Pretrained language models beside transformers and PEFT, and across devices."""

import json
import os
import shutil
import struct
import unittest
from unittest import mock

from language import REFERENCES, SPLIT, LanguageBench, tiny
from support import ROOT, differences_from_account

OWNER = [
    "--set=devices={phone: {threads: 1}, server: {threads: 1}}",
    "--set=data.device=phone",
    "--set=placement=[{device: phone, until: model.layers.0, keep_weights: true},"
    " {device: server, until: model.layers.1}, {device: phone}]",
]


class Families(LanguageBench):
    def compare(self, name):
        expected = REFERENCES[name]
        self.train(name)
        self.assert_near(self.losses(name), expected["losses"])
        test = json.loads(self.baton("eval", name, "--json"))
        self.assert_near([test["loss"], test["accuracy"], test["top_5_accuracy"]], expected["test"])
        tiny.write_tensors(self.folder / "x.safetensors", {"input": ((1, len(tiny.PROBE)), tiny.PROBE)}, "I64")
        self.baton("predict", name, "--input=x.safetensors", "--output=y.safetensors")
        (logits,) = tiny.read_tensors(self.folder / "y.safetensors").values()
        self.assert_near(logits[::4001], expected["logits"])
        answer = self.generate(name)
        self.assertEqual((answer["prompt_tokens"], answer["tokens"]), (expected["prompt"], expected["answer"]))

    def test_each_family_trains_and_answers_as_with_peft(self):
        for family in tiny.FAMILIES:
            with self.subTest(family):
                self.use(family)
                self.compare(family)

    def test_full_fine_tuning_with_tied_embeddings_is_as_in_transformers(self):
        for family in ("llama", "gpt2"):
            with self.subTest(family):
                self.use(family, {})
                self.compare("whole " + family)


class AcrossDevices(LanguageBench):
    def test_a_cut_and_a_kill_change_no_bit(self):
        kill = ["--set=faults=[{at_step: 6, kill: b}, {at_step: 6, start: b}]", "--set=recovery.checkpoint_every=2"]
        cases = [
            ["--set=models.net.quantize=int8", "--set=models.net.lora.dropout=0.2", "--set=train.shuffle=true"],
            ["--set=models.net.quantize=int4", "--set=train.precision=bf16", "--set=data.train.pack=true"],
            ["--set=models.net.lora=", "--set=models.net.weights="],
        ]
        for index, case in enumerate(cases):
            with self.subTest(case):
                self.train(f"one{index}", *case, "--set=train.epochs=2")
                self.train(f"two{index}", *case, "--set=train.epochs=2", *SPLIT, *kill)
                self.assertEqual(self.summary(f"two{index}")["recoveries"], 1)
                self.assertEqual(self.weights(f"one{index}"), self.weights(f"two{index}"))

    def test_each_instruction_set_gives_the_same_weights_and_tokens(self):
        results = []
        for width in ["baseline", "avx2", "avx512"]:
            with mock.patch.dict(os.environ, BATON_MAX_ISA=width):
                self.train(width, "--set=models.net.quantize=int4")
                results.append((self.weights(width), self.generate(width, "--temperature=1")["tokens"]))
        self.assertTrue(results[0] == results[1] == results[2])

    def test_one_tensor_crosses_each_way_between_blocks(self):
        account = json.loads(self.baton("check", "e.yaml", "--json", *SPLIT))
        self.train("run", *SPLIT)
        self.assertEqual(differences_from_account(account, self.folder / "run"), [])
        # Each micro-batch of ten steps, and going forward those of the two test batches too.
        crossed = json.loads((self.folder / "run/links.json").read_text())["links"]
        counts = {
            one["kind"]: one["count"]
            for link in crossed
            for one in link["tensors"]
            if {link["from"], link["to"]} == {"a", "b"} and one["kind"] in ("activation", "external error")
        }
        self.assertEqual(counts, {"activation": 35, "external error": 30})

    def test_a_cut_may_follow_any_module(self):
        self.train("whole")
        self.train("cut", SPLIT[0], SPLIT[1].replace("layers.0", "layers.1.self_attn.k_proj"))
        self.assertEqual(self.weights("whole"), self.weights("cut"))

    def test_quantised_weights_train_nearly_as_floats_do(self):
        for family, bits, within in [("llama", 8, 0.01), ("gpt2", 8, 0.01), ("qwen2", 4, 0.1)]:
            self.use(family)
            self.train(family, f"--set=models.net.quantize=int{bits}")
            shares = [a / b for a, b in zip(self.losses(family), REFERENCES[family]["losses"], strict=True)]
            self.assert_near(shares, [1] * 10, within)

    def test_quantised_weights_without_lora_score_afterwards_as_they_did_in_the_run(self):
        self.train("run", "--set=models.net={pretrained: model, quantize: int4, frozen: [model.layers.0.*]}")
        self.assertEqual(
            json.loads(self.baton("eval", "run", "--json"))["loss"], self.summary("run")["models"]["net"]["loss"]
        )

    def test_a_quantised_weight_is_not_trained_in_only_one_phase(self):
        phases = "--set=phases=[{name: a, models: {net: {frozen: ['!*.0.mlp.up_proj.weight']}}}, {name: b}]"
        self.assertIn(
            "trained in another", self.baton("check", "e.yaml", "--set=models.net.quantize=int8", phases, status=2)
        )

    def test_a_quantised_model_predicts_here_as_on_its_devices(self):
        tiny.write_tensors(self.folder / "x.safetensors", {"input": ((1, 128), (tiny.PROBE * 4)[:128])}, "I64")
        kept = "--set=placement=[{device: a, until: model.layers.0, keep_weights: true}, {device: b}]"
        for out, settings in [("here", []), ("there", [SPLIT[0], kept])]:
            self.train(out, "--set=models.net.quantize=int8", "--set=data.train.pack=true", *settings)
            self.baton("predict", out, "--input=x.safetensors", f"--output={out}.npy")
        self.assertTrue((self.folder / "here.npy").read_bytes() == (self.folder / "there.npy").read_bytes())

    def test_lora_dropout_acts_only_in_training(self):
        self.train("run", "--set=models.net.lora.dropout=0.5")
        self.assertGreater(abs(self.losses("run")[-1] - REFERENCES["llama"]["losses"][-1]), 1e-3)
        self.assertEqual(
            json.loads(self.baton("eval", "run", "--json"))["loss"], self.summary("run")["models"]["net"]["loss"]
        )

    def test_an_owner_tokenizes_its_text_and_answers_through_its_kept_layers(self):
        self.assertIn("number of tokens", self.baton("check", "e.yaml", *OWNER))
        self.train("run", *OWNER)
        self.assert_near(self.losses("run"), REFERENCES["llama"]["losses"])
        self.assertGreater(self.summary("run")["tokens_per_s"], 0)
        self.assertEqual(self.generate("run")["tokens"], REFERENCES["llama"]["answer"])
        self.assertIn("keep_weights", self.baton("generate", "run", "--prompt=a", "--on=here", status=2))

    def test_a_rule_applies_to_the_adapters_and_a_cut_changes_no_bit_of_it(self):
        group = ["--set=devices={site: {count: 3, threads: 1}, server: {threads: 1}}", "--set=train.steps="]
        group += ["--set=placement=[{device: site, until: model.layers.0}, {device: server}]"]
        group += ["--set=clients={scheme: fedavg, partition: even, rounds: 1, average_every: 2}"]
        self.train("mean", *group)
        self.train("half", *group, "--set=clients.server_optimizer={type: sgd, lr: 0.5}")
        files = ("model/start.safetensors", "mean/net.safetensors", "half/net.safetensors")
        start, mean, half = (tiny.read_tensors(self.folder / file) for file in files)
        self.assertEqual(half.keys(), start.keys())
        for name, values in half.items():
            self.assert_near(values, [(a + b) / 2 for a, b in zip(start[name], mean[name], strict=True)], 1e-6)

        group += ["--set=clients.rounds=3", "--set=clients.proximal=0.1", "--set=clients.control_variates=true"]
        self.train("whole", *group)
        self.train("split", *group, "--set=clients.scheme=splitfed_v1", "--set=clients.workers=1")
        self.assertEqual(self.weights("whole"), self.weights("split"))

    def test_clients_cut_their_own_batches_to_length(self):
        group = ["--set=devices={site: {count: 2, threads: 1}}", "--set=train.shuffle=true", "--set=train.steps=5"]
        self.train("dealt", *group, "--set=clients={scheme: fedavg, partition: even}")
        self.train("owned", *group, "--set=clients={scheme: fedavg, partition: even}", "--set=data.device=site")
        self.assertEqual(self.weights("dealt"), self.weights("owned"))
        halves = ["--set=train.batch_size=2", "--set=train.micro_batches=1", "--set=train.steps=10"]
        self.train("divided", group[0], "--set=clients={scheme: data_parallel}", *halves)
        self.assert_near(self.losses("divided"), REFERENCES["llama"]["losses"])

    def test_a_stored_run_answers_and_goes_on_in_another_place(self):
        run = shutil.copytree(ROOT / "tests/fixtures/chat-1", self.folder / "stored")
        answer = self.generate(run, "--temperature=2", prompt="ab")
        self.assertEqual(answer["prompt_tokens"], [4, 5, 6, 0, 1, 5])
        self.assertEqual(answer["tokens"][:6], [7, 2, 2, 6, 6, 3])
        self.baton("run", run / "experiment.yaml", "--resume", "--set=train.epochs=3", "--metrics=127.0.0.1:0")
        self.assertEqual(self.losses("stored")[-1], 2.6390830993652346)

    def test_a_run_resumes_and_a_later_run_takes_its_model(self):
        self.train("run", "--set=train.steps=4")
        self.train("run", "--resume")
        self.train("whole")
        self.assertEqual(self.weights("run"), self.weights("whole"))
        self.baton("verify", "run", "--from-start")
        self.train("next", "--set=models.net={run: run, lora: {rank: 2}}", "--set=data.train.pack=true")
        self.assertLess(self.losses("next")[0], self.losses("run")[0])
        self.assertEqual(self.generate("next")["prompt_tokens"], REFERENCES["llama"]["prompt"])

    def test_a_teacher_is_heard_only_on_the_answers(self):
        teacher = [
            "--set=models.teacher={pretrained: model, frozen: true}",
            "--set=losses=[{type: cross_entropy}, {type: kd, temperature: 2}]",
        ]
        self.train("short", *teacher)
        self.train("long", *teacher, "--set=data.train.sequence_length=256", "--set=data.test=")
        self.assertEqual(self.losses("short"), self.losses("long"))
        hidden = "--set=losses=[{type: mse, prediction: net.model.layers.0, target: teacher.model.layers.1}]"
        self.baton("check", "e.yaml", teacher[0], hidden)
        self.train("cached", *teacher, "--set=models.teacher.cache=true")
        self.assert_near(self.losses("cached"), self.losses("short"), 1e-6)
        tiny.write_model(self.folder / "first", "llama")
        tiny.write_tokenizer(self.folder / "first", "smollm", "{{ raise_exception('the teacher') }}")
        teacher_first = "--set=models={teacher: {pretrained: first, frozen: true}, net: {pretrained: model}}"
        self.baton("check", "e.yaml", teacher_first, teacher[1])
        tiny.write_model(self.folder / "other", "mistral")
        said = self.baton("check", "e.yaml", *teacher, "--set=models.teacher.pretrained=other", status=2)
        self.assertIn("must number their tokens alike", said)


class Generating(LanguageBench):
    def test_the_devices_give_the_same_tokens_for_a_long_prompt(self):
        self.train("run", *SPLIT, "--set=models.net.quantize=int8")
        options = ["--temperature=0.9", "--top-p=0.8", "--seed=5"]
        prompt = " ".join(tiny.WORDS * 9)
        here = self.generate("run", *options, prompt=prompt)
        self.assertGreater(len(here["prompt_tokens"]), 256)
        self.assertEqual(self.generate("run", "--on=devices", *options, prompt=prompt)["tokens"], here["tokens"])
        self.assertNotEqual(self.generate("run", *options[:2], prompt=prompt)["tokens"], here["tokens"])
        self.assertEqual(self.generate("run", "--temperature=2", "--top-p=0")["tokens"], self.generate("run")["tokens"])

    def test_the_cache_gives_what_the_whole_text_gives(self):
        for family in ("mistral", "gpt2"):
            self.use(family)
            self.train(family, "--set=train.steps=1")
            answer = self.generate(family, "--raw", prompt=" ".join(tiny.WORDS * (9 if family == "mistral" else 2)))
            ids = answer["prompt_tokens"] + answer["tokens"][:-1]
            tiny.write_tensors(self.folder / "x.safetensors", {"input": ((1, len(ids)), ids)}, "I64")
            self.baton("predict", family, "--input=x.safetensors", "--output=y.safetensors")
            (logits,) = tiny.read_tensors(self.folder / "y.safetensors").values()
            rows = [logits[at : at + tiny.VOCABULARY] for at in range(0, len(logits), tiny.VOCABULARY)]
            self.assertEqual([row.index(max(row)) for row in rows[-len(answer["tokens"]) :]], answer["tokens"])

    def test_a_model_learns_to_stop_though_padding_is_its_end_token(self):
        self.write_chat([{"prompt": "why", "completion": "a 猫 😀"}] * 4)
        self.use("llama", {})
        self.train(
            "run", "--set=train={epochs: 60, batch_size: 4, optimizer: {type: adam, lr: 0.01}}", "--set=data.test="
        )
        answer = self.generate("run", prompt="why")
        self.assertEqual((answer["text"], answer["tokens"][-1]), ("a 猫 😀", 2))
        self.assertEqual(self.baton("generate", "run", "--prompt=why"), "a 猫 😀\n")

    def test_a_table_of_positions_ends_the_answer(self):
        self.use("gpt2")
        answer = self.generate("model", "--raw", prompt=" a" * 125)
        self.assertEqual((len(answer["prompt_tokens"]), len(answer["tokens"])), (125, 4))
        self.assertIn("only 128 positions", self.baton("generate", "model", "--prompt=" + " a" * 200, status=2))


class Exports(LanguageBench):
    def test_the_merged_folder_gives_the_same_answer(self):
        for family in ("llama", "gpt2"):
            self.use(family)
            self.train(family)
            self.baton("export", family, f"--output={family}-merged")
            self.assertEqual(self.generate(f"{family}-merged")["tokens"], REFERENCES[family]["answer"])
        self.assertIn("depends on", self.baton("export", "gpt2", "--output=model", status=2))
        self.assertIn("--format peft", self.baton("export", "gpt2", "--output=net.onnx", status=2))

    def test_an_export_has_the_template_of_the_training_and_stops_at_its_end_token(self):
        self.change_json("config.json", eos_token_id=0)
        self.train("run")
        self.change_json("tokenizer_config.json", chat_template="{{ messages }}")
        for _ in range(2):
            self.baton("export", "run", "--output=merged")
        self.assertEqual(
            json.loads((self.folder / "merged/tokenizer_config.json").read_text())["chat_template"], tiny.TEMPLATE
        )
        self.assertEqual(
            json.loads((self.folder / "merged/generation_config.json").read_text()), {"eos_token_id": [0, 2]}
        )

    def test_an_export_leaves_another_models_folder_alone(self):
        self.train("run")
        tiny.write_model(self.folder / "other", "qwen3")
        self.assertIn("is not empty", self.baton("export", "run", "--output=other", status=2))

    def test_an_adapter_for_replaced_weights_is_refused(self):
        self.train("run", "--set=models.net.weights=model/model.safetensors")
        self.assertIn("PEFT would load", self.baton("export", "run", "--output=x", "--format=peft", status=2))

    def test_gguf_refuses_a_tokenizer_that_it_cannot_describe(self):
        self.change_json("tokenizer.json", normalizer={"type": "Lowercase"})
        self.train("run")
        self.assertIn("changes its text", self.baton("export", "run", "--output=net.gguf", status=2))

    def test_the_adapter_has_the_names_of_peft(self):
        self.train("run")
        self.baton("export", "run", "--output=adapter", "--format=peft")
        trained = tiny.read_tensors(self.folder / "run/net.safetensors")
        exported = tiny.read_tensors(self.folder / "adapter/adapter_model.safetensors")
        self.assertEqual(exported, {"base_model.model." + name: values for name, values in trained.items()})
        config = json.loads((self.folder / "adapter/adapter_config.json").read_text())
        self.assertEqual((config["r"], config["lora_alpha"], len(config["target_modules"])), (4, 8, 14))
        self.assertIn("in this format", self.baton("export", "run", "--output=adapter", status=2))
        self.train("more", "--set=models.net.frozen=['!model.norm.weight']")
        self.assertIn("model.norm.weight", self.baton("export", "more", "--output=x", "--format=peft", status=2))

    def test_gguf_carries_the_template_and_the_end_token(self):
        self.train("run")
        self.baton("export", "run", "--output=net.gguf")
        data = (self.folder / "net.gguf").read_bytes()
        self.assertEqual(struct.unpack("<4sIQ", data[:16]), (b"GGUF", 3, 21))
        self.assertIn(tiny.TEMPLATE.encode(), data)
        self.assertIn(b"tokenizer.ggml.eos_token_id" + struct.pack("<II", 4, 2), data)


if __name__ == "__main__":
    unittest.main()
