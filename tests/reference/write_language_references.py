"""Writes language.json: what tokenizers, transformers and PEFT make of the files of tiny_models.py."""

import json
import tempfile
from pathlib import Path

import peft
import tiny_models as tiny
import tokenizers
import torch
import transformers
from safetensors.torch import load_file


def labelled(tokenizer, messages):
    """The ids, and the labels: each answer through its end token."""

    def ids_of(count, **options):
        return tokenizer.apply_chat_template(messages[:count], return_dict=False, **options)

    ids = ids_of(len(messages))
    labels = [-100] * len(ids)
    for index, message in enumerate(messages):
        if message["role"] == "assistant":
            begin = len(ids_of(index, add_generation_prompt=True))
            end = ids.index(tokenizer.eos_token_id, begin) + 1
            labels[begin:end] = ids[begin:end]
    return ids, labels


def batch_of(tokenizer, conversations):
    ids, labels = zip(*(labelled(tokenizer, messages) for messages in conversations), strict=True)
    width = max(map(len, ids))
    return {
        "input_ids": torch.tensor([row + [0] * (width - len(row)) for row in ids]),
        "labels": torch.tensor([row + [-100] * (width - len(row)) for row in labels]),
    }


def train(model, tokenizer, conversations, optimizer, batch_size=4, steps=10):
    losses = []
    for step in range(steps):
        loss = model(**batch_of(tokenizer, conversations[batch_size * step :][:batch_size])).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def greedy(model, prompt, count, end, **more):
    ids = torch.tensor([prompt])
    options = {"max_new_tokens": count, "do_sample": False, "eos_token_id": end, "pad_token_id": end} | more
    return model.generate(input_ids=ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist()


def references_of(family, folder, adapts):
    tiny.write_model(folder, family)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    if adapts:
        options = peft.LoraConfig(r=4, lora_alpha=8, target_modules="all-linear", fan_in_fan_out=family == "gpt2")
        model = peft.get_peft_model(model, options)
        start = {"base_model.model." + name: value for name, value in load_file(folder / "start.safetensors").items()}
        peft.set_peft_model_state_dict(model, start)
    losses = train(model, tokenizer, tiny.conversations(), torch.optim.SGD(model.parameters(), 0.1))
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([tiny.PROBE])).logits.flatten()
        test = batch_of(tokenizer, tiny.conversations(6))
        scored = model(**test)
    labels = test["labels"][:, 1:]
    is_right = (scored.logits[:, :-1].topk(5).indices == labels[..., None])[labels != -100].double()
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": tiny.PROMPT}], add_generation_prompt=True, return_dict=False
    )
    return {
        "losses": [round(loss, 6) for loss in losses],
        "test": [round(value.item(), 6) for value in (scored.loss, is_right[:, 0].mean(), is_right.sum(1).mean())],
        "logits": [round(value, 6) for value in logits[::4001].tolist()],
        "prompt": prompt,
        "answer": greedy(model, prompt, 16, 2),
    }


def main():
    references = {}
    for kind in ("smollm", "qwen", "llama2", "mistral", "bert"):
        tokenizer = tokenizers.Tokenizer.from_str(json.dumps(tiny.tokenizer(kind)))
        references["ids of " + kind] = [tokenizer.encode(text).ids for text in tiny.HARD_TEXTS]
    for family, adapts in [*((family, True) for family in tiny.FAMILIES), ("llama", False), ("gpt2", False)]:
        with tempfile.TemporaryDirectory() as folder:
            references[family if adapts else "whole " + family] = references_of(family, Path(folder), adapts)
    lines = [f" {json.dumps(name)}: {json.dumps(values)}" for name, values in references.items()]
    Path(__file__).with_name("language.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
