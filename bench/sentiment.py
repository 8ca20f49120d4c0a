"""Prepares and runs configs/distillation/sentiment.yaml, and prints the student's agreement with its teacher."""

import argparse
import json
import random
import re
import subprocess
from pathlib import Path

import numpy as np
import torch
import transformers
from cluster import ROOT

TEACHER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
FOLDER = ROOT / "runs/sentiment"
LENGTH = 16
HELD_OUT = 1000


class Scores(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = transformers.AutoModelForSequenceClassification.from_pretrained(TEACHER)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def sentences() -> list[str]:
    found = set()
    for path in Path("/usr/share/games/fortunes").iterdir():
        if path.is_file() and not path.suffix:
            for fortune in path.read_text(errors="replace").split("\n%\n"):
                text = " ".join(fortune.split("\t--")[0].split())
                found |= {
                    s.lower() for s in re.split(r"(?<=[.!?]) ", text) if re.fullmatch(r"[A-Z][A-Za-z,' ]{15,}[.!?]", s)
                }
    ordered = sorted(found)
    random.Random(0).shuffle(ordered)
    return ordered


def prepare(count: int) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(TEACHER)
    short = [s for s in sentences() if len(tokenizer(s).input_ids) <= LENGTH][: HELD_OUT + count]
    tokens = tokenizer(short, padding="max_length", max_length=LENGTH, return_tensors="pt")
    FOLDER.mkdir(parents=True, exist_ok=True)
    names = ["input_ids", "attention_mask"]
    for name in names:
        np.save(FOLDER / f"test-{name}.npy", tokens[name][:HELD_OUT].numpy())
        np.save(FOLDER / f"train-{name}.npy", tokens[name][HELD_OUT:].numpy())
    teacher, axes = Scores().eval(), {name: {0: "batch"} for name in names}
    example = tuple(tokens[name][:2] for name in names)
    torch.onnx.export(teacher, example, FOLDER / "teacher.onnx", dynamo=False, input_names=names, dynamic_axes=axes)
    with torch.no_grad():
        positive = float(teacher(*(tokens[name][:HELD_OUT] for name in names)).argmax(1).float().mean())
    commoner = max(positive, 1 - positive)
    print(f"{len(short) - HELD_OUT} sentences. Always giving the teacher's commoner answer agrees {commoner:.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=100_000, help="the most to train on")
    prepare(parser.parse_args().sentences)
    config = ROOT / "configs/distillation/sentiment.yaml"
    subprocess.run([ROOT / "build/bin/baton", "run", config, f"--out={FOLDER / 'run'}", "--resume"], check=True)
    student = json.loads((FOLDER / "run/summary.json").read_text())["models"]["student"]
    print(f"The student agrees with the teacher on {student['agreement']:.1%} of {HELD_OUT} held-out sentences.")


if __name__ == "__main__":
    main()
