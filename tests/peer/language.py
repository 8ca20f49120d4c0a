"""Real language models beside tokenizers, transformers, PEFT and llama.cpp. The argument is TRL's wheel."""

import json
import os
import random
import shutil
import subprocess
import sys
import tempfile
import unittest
import zipfile
from pathlib import Path

import numpy as np
import peft
import tiny_models as tiny
import tokenizers
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from write_language_references import batch_of, greedy, train

ROOT = Path(__file__).resolve().parents[2]
BATON = ROOT / "build/bin/baton"
LLAMA = Path(os.environ["BATON_LLAMA_BIN"])
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEMPLATES = zipfile.ZipFile(sys.argv.pop(1))
PROMPTS = ["What is the capital of France?", "Name three colours.", "Add 12 and 30."]


def varied_text():
    """A megabyte of prose, code, and characters of many scripts."""
    rng = random.Random(0)
    prose = "".join(Path("/usr/share/games/fortunes", name).read_text() for name in ["science", "computers", "art"])
    code = "".join(path.read_text() for path in sorted((ROOT / "engine/text").glob("*.cpp")))
    scripts = [(1, 0x250), (0x300, 0x370), (0x390, 0x3A0), (0x400, 0x500), (0x621, 0x660), (0x900, 0x970)]
    scripts += [(0x2000, 0x2060), (0x3041, 0x3090), (0x4E00, 0x5000), (0xAC00, 0xAD00), (0x1F600, 0x1F640)]
    words = ["".join(chr(rng.randrange(*rng.choice(scripts))) for _ in range(rng.randint(1, 6))) for _ in range(52000)]
    specials = ["<|endoftext|>", "<|im_end|>", " <mask> ", "[SEP]"]
    text = prose + code + "".join(word + rng.choice([" ", "  ", "\n", "\t", ""]) for word in words)
    return text + "".join(tiny.HARD_TEXTS + specials) * 20


def answered(question):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": f"Arr! {question[:-1]}, ye ask?"}]


class Language(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def baton(self, *words):
        done = subprocess.run([BATON, *words], cwd=self.folder, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def generate(self, source, prompt, *words):
        return json.loads(self.baton("generate", source, f"--prompt={prompt}", "--json", *words))

    def write_experiment(self, samples, model, **train_keys):
        (self.folder / "chat.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))
        document = {"data": {"train": {"chat": "chat.jsonl"}}, "models": {"net": model}, "train": train_keys}
        (self.folder / "e.yaml").write_text(json.dumps(document))

    def train(self, *words):
        shutil.rmtree(self.folder / "run", ignore_errors=True)
        self.baton("run", "e.yaml", "--out=run", "--metrics=127.0.0.1:0", *words)
        lines = map(json.loads, (self.folder / "run/metrics.jsonl").read_text().splitlines())
        return [line["loss"] for line in lines if "lr" in line]

    def write_reader(self):
        """A model that is only there to show its prompt's ids."""
        config = tiny.FAMILIES["mistral"] | {"vocab_size": 120_000}
        tiny.write_model(self.folder / "model", "mistral")
        (self.folder / "model/config.json").write_text(json.dumps(config))
        shapes = tiny.weight_shapes(config) | dict.fromkeys(
            ["model.embed_tokens.weight", "lm_head.weight"], (120_000, 32)
        )
        save_file({name: torch.ones(shape) for name, shape in shapes.items()}, self.folder / "model/model.safetensors")

    def test_ids_on_a_megabyte_of_text(self):
        self.write_reader()
        text = varied_text()
        self.assertGreater(len(text.encode()), 1 << 20)
        names = [SMOL, "openai-community/gpt2", "FacebookAI/roberta-base", "google-bert/bert-base-uncased"]
        names.append("google-bert/bert-base-multilingual-cased")
        files = {name: Path(hf_hub_download(name, "tokenizer.json")).read_text() for name in names}
        files |= {kind: json.dumps(tiny.tokenizer(kind)) for kind in ["qwen", "llama2", "mistral"]}
        for name, file in files.items():
            (self.folder / "model/tokenizer.json").write_text(file)
            theirs = tokenizers.Tokenizer.from_str(file)
            # A command's argument holds only so much.
            for at in range(0, len(text), 30_000):
                part = text[at : at + 30_000]
                ours = self.generate("model", part, "--raw", "--max-tokens=1")["prompt_tokens"]
                np.testing.assert_array_equal(ours, theirs.encode(part).ids, f"{name} from {at}")

    def test_the_prompt_is_that_of_apply_chat_template(self):
        self.write_reader()
        # In transformers 5, AutoTokenizer leaves out the step of tokenizer.json that splits digits off.
        theirs = transformers.PreTrainedTokenizerFast.from_pretrained(SMOL)
        for name in ["tokenizer.json", "tokenizer_config.json"]:
            shutil.copy(hf_hub_download(SMOL, name), self.folder / "model")
        text = varied_text()
        for at in range(0, len(text), 30_000):
            messages = [{"role": "user", "content": text[at : at + 30_000]}]
            np.testing.assert_array_equal(
                self.generate("model", messages[0]["content"], "--max-tokens=1")["prompt_tokens"],
                theirs.apply_chat_template(messages, add_generation_prompt=True, return_dict=False),
            )

    def test_the_families_templates(self):
        function = {"name": "add", "description": "Adds.", "parameters": {"type": "object", "properties": {}}}
        call = {"type": "function", "id": "abcdefghi", "function": {"name": "add", "arguments": {"a": 1.5}}}
        turns = [*answered(" Who é you? "), *answered("Why?")]
        called = [turns[0], {"role": "assistant", "content": "", "tool_calls": [call]}]
        called += [{"role": "tool", "tool_call_id": "abcdefghi", "content": "2"}, turns[3]]
        samples = [{"messages": turns}, {"messages": [{"role": "system", "content": "Be brief."}, *turns]}]
        with_tools = {"messages": called, "tools": [{"type": "function", "function": function}]}
        names = ["smollm2", "tinyllama", "llama3", "llama3_1", "llama3_2", "mistral", "mistral_7b_v0_3", "mistral_nemo"]
        names += ["qwen2", "qwen2_5", "qwen3", "qwen3_instruct_2507"]
        tiny.write_model(self.folder / "model", "qwen3")
        # The end of a turn is a special token in each family.
        file = tiny.tokenizer("qwen")
        for index, token in enumerate(["<|im_end|>", "<|eot_id|>"]):
            file["added_tokens"].append(
                file["added_tokens"][0] | {"id": len(file["model"]["vocab"]) + index, "content": token}
            )
        for name in names:
            template = TEMPLATES.read(f"trl/chat_templates/{name}.jinja").decode()
            tiny.write_tokenizer(self.folder / "model", "qwen", template)
            (self.folder / "model/tokenizer.json").write_text(json.dumps(file))
            theirs = transformers.PreTrainedTokenizerFast.from_pretrained(self.folder / "model")
            for sample in samples + [with_tools] * ("tool_calls" in template):
                with self.subTest(name, sample=sample):
                    self.write_experiment([sample], {"pretrained": "model"})
                    said = self.baton("check", "e.yaml", "--set=data.train.sequence_length=4000")
                    shown = said[said.index("⟧:\n") + 5 : said.index("\n\nTraining")].replace("\n  ", "\n")
                    # Llama 3.2 would write today's date, which Baton never does.
                    whole = theirs.apply_chat_template(
                        sample["messages"], tools=sample.get("tools"), tokenize=False, date_string="26 Jul 2024"
                    )
                    self.assertEqual(shown.replace("⟦", "").replace("⟧", ""), whole.rstrip())
                    marked = [part.split("⟧")[0] for part in shown.split("⟦")[1:]]
                    self.assertEqual(len(marked), 2, shown)
                    for text, message in zip(marked, sample["messages"][-3::2], strict=True):
                        self.assertIn(message["content"] or "1.5", text)
                        self.assertRegex(text, r"\|>$")
                        self.assertNotRegex(text, r"Why\?|assistant|INST")

    def test_ten_steps_and_the_logits_are_those_of_peft(self):
        chats = [answered(question) for question in PROMPTS * 7]
        for name in [SMOL, "openai-community/gpt2"]:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            without_dropout = {} if name == SMOL else {"attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0}
            base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, **without_dropout)
            if without_dropout:
                name = str(self.folder / "gpt2")
                tokenizer.chat_template = tiny.TEMPLATE
                base.save_pretrained(name)
                tokenizer.save_pretrained(name)
            model = peft.get_peft_model(base, peft.LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))
            start = peft.get_peft_model_state_dict(model)
            save_file(
                {key.removeprefix("base_model.model."): v for key, v in start.items()}, self.folder / "a.safetensors"
            )
            keys = {"pretrained": name, "lora": {"rank": 8, "alpha": 16}, "weights": "a.safetensors"}
            optimizer = {"type": "adamw", "lr": 2e-4}
            samples = [{"messages": messages} for messages in chats]
            self.write_experiment(samples, keys, steps=10, batch_size=2, shuffle=False, optimizer=optimizer)
            losses = self.train()
            expected = train(model, tokenizer, chats, torch.optim.AdamW(model.parameters(), 2e-4), batch_size=2)
            ids = np.array([tokenizer(" ".join(PROMPTS)).input_ids])
            np.save(self.folder / "x.npy", ids)
            self.baton("predict", "run", "--input=x.npy", "--output=y.npy")
            logits = model(input_ids=torch.tensor(ids)).logits.detach().numpy()
            loss_error = np.abs(np.subtract(losses, expected)).max()
            logit_error = np.abs(np.load(self.folder / "y.npy") - logits).max() / np.abs(logits).max()
            print(f"\n{name}: losses within {loss_error:.0e}, logits within {logit_error:.0e} of the largest")
            self.assertLess(max(loss_error, logit_error), 1e-4)

    def llama_cpp(self, prompt, *words):
        options = ["-m", self.folder / "net.gguf", "-p", prompt, "--temp", "0", "--no-display-prompt", *words]
        done = subprocess.run([LLAMA / "llama-completion", *options], capture_output=True, stdin=subprocess.DEVNULL)
        self.assertEqual(done.returncode, 0, done.stderr[-2000:])
        return done.stdout.decode(errors="replace").strip()

    def exported_models(self):
        for words in [["adapter", "--format=peft"], ["merged"], ["net.gguf"]]:
            self.baton("export", "run", "--output", *words)
        return (
            peft.AutoPeftModelForCausalLM.from_pretrained(self.folder / "adapter", dtype=torch.float32),
            transformers.AutoModelForCausalLM.from_pretrained(self.folder / "merged"),
        )

    def test_the_exports_give_the_same_answers(self):
        samples = [{"messages": answered(question)} for question in PROMPTS * 8]
        self.write_experiment(
            samples, {"pretrained": SMOL, "lora": {}}, batch_size=2, optimizer={"type": "adamw", "lr": 2e-3}
        )
        self.train()
        models = self.exported_models()
        for prompt in [*PROMPTS, "Where is Rome?"]:
            ours = self.generate("run", prompt, "--max-tokens=40")
            self.assertTrue(ours["text"].startswith("Arr!") and ours["tokens"][-1] == 2, ours)
            for model in models:
                self.assertEqual(greedy(model, ours["prompt_tokens"], 40, 2), ours["tokens"])
            self.assertEqual(self.llama_cpp(prompt, "-n", "40", "--jinja", "-st"), ours["text"] + " [end of text]")

    def test_llama_cpp_reads_each_family(self):
        for family in tiny.FAMILIES:
            with self.subTest(family):
                shutil.rmtree(self.folder / "model", ignore_errors=True)
                tiny.write_model(self.folder / "model", family)
                # GGUF has no place for Qwen's stretched positions, or for Mistral's window.
                changes = {"qwen2": {"rope_scaling": None}, "mistral": {"sliding_window": None}}.get(family, {})
                (self.folder / "model/config.json").write_text(json.dumps(tiny.FAMILIES[family] | changes))
                samples = [{"text": " ".join(tiny.WORDS[:16])}]
                self.write_experiment(
                    samples, {"pretrained": "model"}, epochs=60, optimizer={"type": "adam", "lr": 3e-3}
                )
                self.train("--set=data.train.sequence_length=64")
                self.baton("export", "run", "--output=net.gguf")
                ours = self.generate("run", "the a cat dog sat", "--raw", "--max-tokens=20")["text"].strip()
                self.assertTrue(ours.endswith("blue"), ours)
                self.assertEqual(self.llama_cpp("the a cat dog sat", "-n", "20", "-no-cnv"), ours + " [end of text]")

    def test_how_far_the_exports_of_a_quantised_base_differ(self):
        lines = (ROOT / "configs/data/files/calls-train.jsonl").read_text().splitlines()
        samples = [json.loads(line) for line in lines[:64]]
        tokenizer = transformers.AutoTokenizer.from_pretrained(SMOL)
        optimizer = {"type": "adamw", "lr": 1e-3}
        for bits in ["int8", "int4"]:
            self.write_experiment(
                samples[:48], {"pretrained": SMOL, "lora": {}, "quantize": bits}, batch_size=2, optimizer=optimizer
            )
            (self.folder / "test.jsonl").write_text("\n".join(lines[48:64]))
            self.train("--set=data.test.chat=test.jsonl")
            figures = [json.loads(self.baton("eval", "run", "--json"))["loss"]]
            chats = [
                [{"role": role, "content": text} for role, text in zip(tiny.ROLES, sample.values(), strict=True)]
                for sample in samples[48:]
            ]
            with torch.no_grad():
                figures += [model(**batch_of(tokenizer, chats)).loss.item() for model in self.exported_models()]
            print(
                f"\n{bits}: held-out loss {figures[0]:.4f} in Baton, {figures[1]:.4f} in PEFT, {figures[2]:.4f} merged"
            )
            self.assertLess(abs(figures[2] / figures[0] - 1), 0.05)


if __name__ == "__main__":
    unittest.main()
