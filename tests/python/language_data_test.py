"""Tokenizers and chat data, and what is said of bad models and files."""

import json
import unittest

from language import REFERENCES, LanguageBench, tiny


class Tokens(LanguageBench):
    def test_each_kind_of_tokenizer_gives_the_ids_of_hugging_face(self):
        for kind in ("smollm", "qwen", "llama2", "mistral", "bert"):
            tiny.write_tokenizer(self.folder / "model", kind)
            for text, ids in zip(tiny.HARD_TEXTS, REFERENCES["ids of " + kind], strict=True):
                with self.subTest(kind=kind, text=text):
                    self.assertEqual(self.generate("model", "--raw", prompt=text)["prompt_tokens"], ids)

    def test_the_settings_add_tokens_and_say_how_llama_marks_spaces(self):
        text = "the<|end|>cat"
        tiny.write_tokenizer(self.folder / "model", "mistral")
        expected = self.generate("model", "--raw", prompt=text)["prompt_tokens"]
        tiny.write_tokenizer(self.folder / "model", "llama2")
        self.assertNotEqual(self.generate("model", "--raw", prompt=text)["prompt_tokens"], expected)
        added = {"900": {"content": "<tool>"}}
        self.change_json("tokenizer_config.json", tokenizer_class="LlamaTokenizer", added_tokens_decoder=added)
        self.assertEqual(self.generate("model", "--raw", prompt=text + "<tool>")["prompt_tokens"], [*expected, 900])

    def test_an_empty_text_has_only_the_tokenizers_own_tokens(self):
        self.assertIn("no token", self.baton("generate", "model", "--raw", "--prompt", "", status=2))

    def test_plain_text_goes_through_the_tokenizer(self):
        (self.folder / "t.txt").write_text(" the cat" * 50)
        text = ["--set=data={train: {text: t.txt, sequence_length: 9}}", "--set=train.micro_batches=1"]
        self.assertIn("int64 [11, 9]", self.baton("check", "e.yaml", *text))
        self.assertIn("unit: tokens", self.baton("check", "e.yaml", *text, "--set=data.train.unit=bytes", status=2))
        own = "--set=models.net={layers: [{type: embedding, vocabulary: 400, units: 4}, {type: dense, units: 400}]}"
        self.assertIn("needs a tokenizer", self.baton("check", "e.yaml", own, status=2))
        self.train("run", own, "--set=data.tokenizer=model")
        self.assertIn("cannot generate", self.baton("generate", "run", "--prompt=a", status=2))


class Chat(LanguageBench):
    def shown(self, sample, *words):
        self.write_chat([sample])
        said = self.baton("check", "e.yaml", "--set=data.test=", *words)
        return said[said.index("⟧:\n") + 5 : said.index("\n\nTraining")].replace("\n  ", "\n")

    def test_all_forms_of_a_sample_mark_the_answer_through_its_end_token(self):
        user, answer = {"role": "user", "content": "why\n\nred"}, {"role": "assistant", "content": " a cat "}
        for sample in [
            {"messages": [user, answer], "text": None},
            {"prompt": user["content"], "completion": "a cat"},
            {"prompt": [user], "completion": [answer]},
            {"instruction": "why", "input": "red", "output": "a cat", "text": "all of it again"},
            {"conversations": [{"from": "human", "value": user["content"]}, {"from": "gpt", "value": "a cat"}]},
        ]:
            self.assertEqual(
                self.shown(sample),
                "<|start|>system\nbe the cat<|end|>\n<|start|>user\nwhy\n\nred<|end|>\n"
                "<|start|>assistant\n⟦a cat<|end|>⟧",
            )
        self.assertEqual(self.shown({"text": "the cat sat"}), "the⟦ cat sat<|end|>⟧")

    def test_every_answer_is_trained_even_where_the_template_rewrites_earlier_turns(self):
        template = (
            "{% for m in messages %}{% if m.role == 'user' %}[{{ '!' if loop.revindex < 3 }}{{ m.content }}]"
            "{% else %}{{ m.content + eos_token }}\n{% endif %}{% endfor %}"
        )
        tiny.write_tokenizer(self.folder / "model", "smollm", template)
        messages = [{"role": tiny.ROLES[i % 2], "content": "cat"} for i in range(4)]
        self.assertEqual(self.shown({"messages": messages}), "[cat]⟦cat<|end|>⟧\n[!cat]⟦cat<|end|>⟧")
        context = {"prompt": messages[:3], "completion": messages[3:]}
        self.assertEqual(self.shown(context), "[cat]cat<|end|>\n[!cat]⟦cat<|end|>⟧")

    def test_what_a_template_puts_after_the_conversation_is_not_trained(self):
        turns = "{% for m in messages %}<|start|>{{ m.content }}<unk>{% endfor %}"
        sample = {"messages": [{"role": tiny.ROLES[i % 2], "content": "cat"} for i in range(4)]}
        for ending in ["{{ eos_token }}", "<|start|>assistant[MASK]"]:
            tiny.write_tokenizer(self.folder / "model", "smollm", turns + ending)
            self.assertEqual(self.shown(sample), "<|start|>cat<unk><|start|>⟦cat<unk>⟧" * 2)

    def test_a_call_is_found_where_the_template_insists_on_it(self):
        template = (
            "{% for m in messages %}{% if m.role == 'tool' and not messages[loop.index0 - 1].tool_calls %}"
            "{{ raise_exception('no call') }}{% endif %}{{ m.content or m.tool_calls[0] }}<|end|>{% endfor %}"
        )
        tiny.write_tokenizer(self.folder / "model", "smollm", template)
        call = [{"role": "assistant", "tool_calls": ["f"]}, {"role": "tool", "content": "f"}]
        shown = self.shown({"messages": [{"role": "user", "content": "u"}, *call, *call]})
        self.assertEqual(shown.replace("<|end|>", "."), "u.⟦f.⟧f.⟦f.⟧")

    def test_an_answer_without_an_end_token_is_counted(self):
        tiny.write_tokenizer(self.folder / "model", "smollm", "{% for m in messages %}{{ m.content }}.{% endfor %}")
        self.assertRegex(self.baton("check", "e.yaml"), r"answers of 40 sample.* have no end token")

    def test_a_samples_other_keys_count(self):
        template = "{{ mood }}{% for m in messages %}{{ m.content }}<|end|>{% endfor %}"
        tiny.write_tokenizer(self.folder / "model", "smollm", template)
        user, answer = ({"role": role, "content": role[0]} for role in tiny.ROLES)
        for sample, expected in [
            ({"messages": [user, answer | {"weight": 0}, user, answer]}, "u.a.u.⟦a.⟧"),
            ({"instruction": "u", "output": "a", "history": [["x", "y"]]}, "x.⟦y.⟧u.⟦a.⟧"),
            ({"system": "s", "messages": [{"role": "system", "content": "s"}, user, answer]}, "s.u.⟦a.⟧"),
            ({"messages": [user, answer], "chat_template_kwargs": {"mood": "!"}}, "!u.⟦a.⟧"),
        ]:
            self.assertEqual(self.shown(sample).replace("<|end|>", "."), expected)

    def test_without_a_template_a_completion_follows_its_prompt(self):
        tiny.write_tokenizer(self.folder / "model", "mistral", None)
        self.assertEqual(self.shown({"prompt": "why", "completion": " a cat"}), "<|start|> why⟦ a cat<|end|>⟧")
        self.write_chat([{"messages": tiny.conversations()[0]}])
        self.assertIn("no chat template", self.baton("check", "e.yaml", status=2))

    def test_packed_samples_have_the_loss_that_they_have_apart(self):
        for family in ("mistral", "qwen3", "gpt2"):
            self.use(family)
            whole = ["--set=train={epochs: 3, batch_size: 64, optimizer: {type: sgd, lr: 0.1}}"]
            self.train(family, *whole)
            self.train(family + "-packed", *whole, "--set=data.train.pack=true")
            self.assert_near(self.losses(family + "-packed"), self.losses(family), 1e-5)
        self.assertRegex(self.baton("check", "e.yaml", "--set=data.train.pack=true"), r"Data: 1\d training")

    def test_batches_are_cut_to_a_few_lengths(self):
        self.assertRegex(self.baton("check", "e.yaml"), r"least of these lengths that holds it: \[\d+(, \d+){1,3}\]")

    def test_a_sample_that_loses_its_answer_is_counted(self):
        long = {"prompt": "cat " * 200, "completion": "a"}
        self.write_chat([long, {"prompt": "a", "completion": "cat " * 200}, long, {"prompt": "a", "completion": "a"}])
        said = self.train("run", "--set=data.test=")
        self.assertIn("2 sample(s) of", said)
        self.assertIn("the answers of 1 sample(s)", said)
        self.assertEqual(self.summary("run")["skipped_samples"], {"training": 2})
        self.write_chat([long])
        self.assertIn("raise 'sequence_length'", self.baton("check", "e.yaml", status=2))

    def test_marks_line_ends_blank_lines_and_a_list_just_work(self):
        self.train("plain")
        lines = (self.folder / "chat.jsonl").read_text().splitlines()
        for name, text in [("windows", "\ufeff" + "\r\n \r\n".join(lines)), ("list", "[\n" + ",\n".join(lines) + "]")]:
            (self.folder / "chat.jsonl").write_bytes(text.encode())
            self.train(name)
            self.assertEqual(self.weights(name), self.weights("plain"))

    def test_a_bad_line_gives_its_number(self):
        good = json.dumps({"prompt": "a", "completion": "b"})
        for line, cause in [
            ('{"prompt": "a", ', "no JSON"),
            ('"words"', "must be an object"),
            ('{"question": "a"}', "'question'"),
            ('{"prompt": "a"}', "'completion' is missing"),
            ('{"prompt": "a", "completion": 3}', "must be a string"),
            ('{"messages": [{"role": "user", "content": "a"}]}', "no answer"),
            ('{"messages": [{"role": "asistant", "content": "a"}]}', "did you mean 'assistant'"),
            ('{"messages": [{"role": "assistant", "content": ["a"]}]}', "message 1 of 'messages'"),
        ]:
            (self.folder / "chat.jsonl").write_text(f"{good}\n\n{line}\n{good}\n")
            said = self.baton("check", "e.yaml", status=2)
            self.assertIn("chat.jsonl, line 3: ", said)
            self.assertIn(cause, said)
        self.assertIn("skipped 1 bad", self.baton("check", "e.yaml", "--set=data.bad_samples=skip"))


class Refusals(LanguageBench):
    def test_a_setting_that_changes_the_arithmetic_is_named_with_the_way_through_onnx(self):
        for key, value in [
            ("model_type", "mamba"),
            ("architectures", ["LlamaForSequenceClassification"]),
            ("hidden_act", "relu2"),
            ("rope_scaling", {"rope_type": "longrope"}),
            ("rope_scaling", {"rope_type": "linear", "factor": 2, "mscale": 3}),
            ("is_causal", False),
            ("partial_rotary_factor", 0.5),
            ("attn_logit_softcapping", 50),
            ("quantization_config", {"bits": 4}),
        ]:
            self.use("llama")
            self.change_json("config.json", **{key: value})
            said = self.baton("check", "e.yaml", status=2)
            self.assertIn(key, said)
            self.assertIn("ONNX", said)

    def test_code_in_the_folder_is_not_run(self):
        (self.folder / "model/own.py").write_text("open('ran', 'w')")
        self.change_json("config.json", auto_map={"AutoModelForCausalLM": "own.Model"})
        self.assertIn("'auto_map', which Baton does not know", self.baton("check", "e.yaml"))
        self.assertEqual(list(self.folder.rglob("ran")), [])

    def test_weights_that_do_not_fit_the_config_are_named(self):
        for change, cause in [
            ({"num_hidden_layers": 3}, "lack the tensor 'model.layers.2"),
            ({"num_hidden_layers": 1}, "no use for"),
            ({"intermediate_size": 48}, "gate_proj.weight' is float32 [40, 32]"),
            ({"hidden_size": "wide"}, "'hidden_size' must be a whole number"),
        ]:
            self.use("llama")
            self.change_json("config.json", **change)
            self.assertIn(cause, self.baton("check", "e.yaml", status=2))

    def test_a_truncated_or_missing_shard_is_named(self):
        self.use("mistral")
        shard = self.folder / "model/model-2.safetensors"
        shard.write_bytes(shard.read_bytes()[:-100])
        self.assertIn("model-2.safetensors", self.baton("check", "e.yaml", status=2))
        shard.unlink()
        self.assertIn("model-2.safetensors", self.baton("check", "e.yaml", status=2))

    def test_a_feature_of_the_tokenizer_or_the_template_is_named(self):
        self.change_json("tokenizer_config.json", chat_template="{% macro m() %}{% endmacro %}")
        self.assertIn("the tag 'macro' is not supported", self.baton("check", "e.yaml", status=2))
        self.generate("model", "--raw")
        self.change_json("tokenizer.json", normalizer={"type": "Precompiled"})
        self.assertIn("the normalizer 'Precompiled' is not supported", self.baton("check", "e.yaml", status=2))
        self.change_json("tokenizer.json", model={"type": "Unigram", "vocab": []})
        self.assertIn("'Unigram' is not supported", self.baton("check", "e.yaml", status=2))

    def test_rows_longer_than_a_table_of_positions_are_refused(self):
        self.use("gpt2")
        longer = ["--set=data.train.sequence_length=129", "--set=data.test="]
        self.assertIn("has 128 positions", self.baton("check", "e.yaml", *longer, status=2))


if __name__ == "__main__":
    unittest.main()
