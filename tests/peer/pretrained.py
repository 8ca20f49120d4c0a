"""Fine-tunes pretrained models over two agents, beside PyTorch. See scripts/onnx-check."""

import sys

import timm
import torch
import transformers
from torch import nn
from trip import Trip, distance, report

SENTENCES = [
    "The train left an hour late, and nobody told us why it had.",
    "What a lovely, warm and clever little film this turned out to be.",
    "I would not go back there again, even if they paid me to.",
    "Every dish was fresh, and the staff could not have been any kinder.",
    "The battery died after two days and the screen cracked on the third.",
    "She plays the part with such grace that you forget she is acting.",
    "It is long, dull and far too pleased with its own weak jokes.",
    "We walked along the river at dawn and were happy all day long.",
]
TRAIN = {"steps": 4, "batch_size": 4, "shuffle": False, "optimizer": {"type": "sgd", "lr": 0.001}}


class Scores(nn.Module):
    """Transformers' models return an object; an export needs tensors."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def resnet18():
    fields = {"input": torch.randn(8, 3, 224, 224), "label": torch.arange(8)}
    return timm.create_model("resnet18.a1_in1k", pretrained=True), fields


def distilbert():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    tokens = transformers.AutoTokenizer.from_pretrained(name)(SENTENCES, padding=True, return_tensors="pt")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        name, dropout=0.0, attention_dropout=0.0, seq_classif_dropout=0.0
    )
    # The opposite of their sentiment, so that there is something to learn.
    labels = torch.tensor([1, 0] * 4)
    return Scores(model), {"input_ids": tokens.input_ids, "attention_mask": tokens.attention_mask, "label": labels}


def distilgpt2():
    name = "distilbert/distilgpt2"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.eos_token
    tokens = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, resid_pdrop=0.0, embd_pdrop=0.0, attn_pdrop=0.0, use_cache=False
    )
    labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)[:, 1:]
    fields = {"input_ids": tokens.input_ids[:, :-1], "attention_mask": tokens.attention_mask[:, :-1], "label": labels}
    return Scores(model), {key: value.contiguous() for key, value in fields.items()}


MODELS = {"resnet18": resnet18, "distilbert": distilbert, "distilgpt2": distilgpt2}


def measure(name, exporter):
    torch.manual_seed(0)
    model, fields = MODELS[name]()
    trip = Trip(fields)
    trip.export(model, exporter, batch=2)
    inputs = list(trip.inputs.values())
    with torch.no_grad():
        imported = distance(trip.predict("model.onnx", 8), model.eval()(*inputs))
    said, losses = trip.train({"onnx": "model.onnx"}, TRAIN, agents=2)
    print(said, end="", file=sys.stderr)

    optimizer = torch.optim.SGD(model.train().parameters(), lr=TRAIN["optimizer"]["lr"])
    expected = []
    for rows in torch.arange(8).repeat(2).split(TRAIN["batch_size"]):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(*(x[rows] for x in inputs)).movedim(-1, 1), fields["label"][rows])
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    assert losses[2] < losses[0], losses
    trained = trip.weights()
    weights = max(distance(trained[key], value.detach()) for key, value in model.named_parameters() if key in trained)
    return imported, distance(losses, expected), weights, trip.export_distance([1, 8])


if __name__ == "__main__":
    transformers.utils.logging.disable_progress_bar()
    columns = {"imported outputs": 1e-3, "losses": 1e-3, "trained weights": 1e-3, "ONNX Runtime": 1e-3}
    report(columns, [(name, exporter) for name in sys.argv[1:] or MODELS for exporter in ("dynamo", "legacy")], measure)
