"""Writes encoders.json: how transformers trains the files of tiny_encoders.py, and how scikit-learn scores that."""

import json
import tempfile
from pathlib import Path

import tiny_encoders as encoders
import torch
import transformers
from sklearn import metrics

# The data's classes, by their places in the stored head.
ORDER = [1, 2, 0]


def inputs_of(folder, family, rows):
    if family in ("vit", "dinov2"):
        pictures = torch.tensor(list(encoders.pixels())).view(-1, 3, 12, 12)[rows] / 255
        mean, deviation = (torch.tensor(encoders.PICTURES[key]).view(3, 1, 1) for key in ("image_mean", "image_std"))
        return {"pixel_values": (pictures - mean) / deviation}
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    texts = ([row[key] for row in encoders.rows()[rows]] for key in ("first", "second"))
    options = {"truncation": True, "max_length": 40, "return_token_type_ids": family == "bert"}
    return tokenizer(*texts, padding=True, return_tensors="pt", **options)


def references_of(folder, family):
    encoders.write_model(folder, family)
    model = getattr(transformers, encoders.FAMILIES[family]["architectures"][0]).from_pretrained(folder).train()
    labels = torch.tensor([encoders.CLASSES.index(row["kind"]) for row in encoders.rows()])
    optimizer = torch.optim.SGD(model.parameters(), 0.05)
    losses = []
    for first in range(0, encoders.SAMPLES, 4):
        rows = slice(first, first + 4)
        logits = model(**inputs_of(folder, family, rows)).logits[:, ORDER]
        loss = torch.nn.functional.cross_entropy(logits, labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(round(loss.item(), 6))
    with torch.no_grad():
        logits = model.eval()(**inputs_of(folder, family, slice(None))).logits[:, ORDER]
    return {
        "losses": losses,
        "logits": [round(value, 6) for value in logits[:5].flatten().tolist()],
        "f1": round(metrics.f1_score(labels, logits.argmax(1), average="macro"), 6),
        "roc_auc": round(metrics.roc_auc_score(labels, logits.double().softmax(1), multi_class="ovr"), 6),
    }


def main():
    lines = []
    for family in encoders.FAMILIES:
        with tempfile.TemporaryDirectory() as folder:
            lines.append(f" {json.dumps(family)}: {json.dumps(references_of(Path(folder), family))}")
    Path(__file__).with_name("encoders.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
