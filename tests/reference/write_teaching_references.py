"""Writes teaching.json: the losses with which a tiny GPT-2 teaches a tiny Llama, in transformers and TRL."""

import json
import tempfile
from pathlib import Path

import distillation
import tiny_models as tiny
import torch
import transformers
from write_language_references import greedy, labelled

STEPS = 6
END = 2


def load(folder, family):
    tiny.write_model(folder / family, family)
    return transformers.AutoModelForCausalLM.from_pretrained(folder / family, dtype=torch.float32)


def written(model, tokenizer, messages):
    """The ids and labels of a conversation whose last answer the model writes."""
    prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True, return_dict=False)
    options = {"suppress_tokens": list(range(len(tokenizer), tiny.VOCABULARY))}
    answer = greedy(model, prompt, 5, END, **options)
    return prompt + answer, [-100] * len(prompt) + answer


def losses_of(folder, term, writer_of):
    """`writer_of` gives "teacher", "student" or None for a step and a sample, which count from 0."""
    models = {"teacher": load(folder, "gpt2"), "student": load(folder, "llama")}
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder / "llama")
    optimizer = torch.optim.SGD(models["student"].parameters(), 0.1)
    losses = []
    for step in range(STEPS):
        values = []
        for sample in range(4 * step, 4 * step + 4):
            messages, writer = tiny.conversations()[sample], writer_of(step, sample)
            ids, labels = written(models[writer], tokenizer, messages) if writer else labelled(tokenizer, messages)
            counts = torch.tensor(labels[1:]) != -100
            logits = (model(torch.tensor([ids[:-1]])).logits[0, counts].double() for model in models.values())
            teacher, student = ((side / term["temperature"]).log_softmax(-1) for side in logits)
            sides = distillation.top_and_tail(teacher.detach(), student, term["top_k"])
            values.append(term["temperature"] ** 2 * distillation.trl_divergence(term, *sides))
        loss = torch.cat(values).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(round(loss.item(), 6))
    return losses


def main():
    term = {"type": "kd", "top_k": 8, "temperature": 1}
    cases = {
        "forward": (term | {"temperature": 2}, lambda *_: None),
        "reverse": (term | {"divergence": "reverse"}, lambda *_: None),
        "jsd": (term | {"divergence": "jsd"}, lambda *_: None),
        "prompts": (term, lambda _, sample: "teacher" if sample % 3 else None),
        "on_policy": (term | {"divergence": "jsd"}, lambda step, _: "student" if step % 2 else None),
    }
    with tempfile.TemporaryDirectory() as folder:
        lines = [
            f" {json.dumps(name)}: {json.dumps({'term': term, 'losses': losses_of(Path(folder), term, writer_of)})}"
            for name, (term, writer_of) in cases.items()
        ]
    Path(__file__).with_name("teaching.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
