"""Tiny encoders, with sentences and pictures for them, written with the standard library alone."""

import json
import random

import tiny_models as tiny

CLASSES = ["bad", "fair", "good"]
SAMPLES = 24
WIDTH = 16
SIZES = {"hidden_size": WIDTH, "intermediate_size": 24, "num_hidden_layers": 3, "num_attention_heads": 2}
SIZES |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
WORDS = {"vocab_size": 400, "max_position_embeddings": 66}
FAMILIES = {
    "bert": SIZES | WORDS | {"architectures": ["BertForSequenceClassification"]},
    "roberta": SIZES
    | WORDS
    | {"architectures": ["RobertaForSequenceClassification"], "type_vocab_size": 1, "pad_token_id": 3},
    "distilbert": WORDS
    | {"architectures": ["DistilBertForSequenceClassification"], "dim": WIDTH, "hidden_dim": 24, "n_layers": 3}
    | {"n_heads": 2, "dropout": 0, "attention_dropout": 0, "seq_classif_dropout": 0},
    "vit": SIZES | {"architectures": ["ViTForImageClassification"], "image_size": 12, "patch_size": 4},
    # Its table of positions is for larger pictures than it gets.
    "dinov2": SIZES
    | {"architectures": ["Dinov2ForImageClassification"], "image_size": 20, "patch_size": 4, "mlp_ratio": 2},
}
PICTURES = {"size": {"height": 12, "width": 12}, "image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.4]}


def tokenizer(family):
    """[MASK] pads, and the start and end tokens stand around each text."""
    file = tiny.tokenizer("smollm" if family == "roberta" else "bert")
    around = {"cls": ["<|start|>", 1], "sep": ["<|end|>", 2]}
    if family == "roberta":
        offsets = {"add_prefix_space": False, "trim_offsets": True}
        return file | {"post_processor": around | offsets | {"type": "RobertaProcessing"}}
    if family == "distilbert":
        return file | {"post_processor": around | {"type": "BertProcessing"}}

    def piece(name, side):
        return {"SpecialToken" if name[0] == "<" else "Sequence": {"id": name, "type_id": side}}

    single = [piece(name, 0) for name in ("<|start|>", "A", "<|end|>")]
    special = {name: {"id": name, "ids": [number], "tokens": [name]} for name, number in around.values()}
    template = {"single": single, "pair": [*single, piece("B", 1), piece("<|end|>", 1)], "special_tokens": special}
    return file | {"post_processor": template | {"type": "TemplateProcessing"}}


def modules(family):
    """The shape of each one's weight. All but the embeddings have a bias too."""
    square, wide, narrow = (WIDTH, WIDTH), (24, WIDTH), (WIDTH, 24)
    block = {"attention.output.dense": square, "intermediate.dense": wide, "output.dense": narrow}
    outer = {"classifier": (3, WIDTH)}
    layers = f"{family}.encoder.layer"
    if family in ("vit", "dinov2"):
        block |= {f"attention.attention.{name}": square for name in ("query", "key", "value")}
        outer |= {f"{family}.embeddings.patch_embeddings.projection": (WIDTH, 3, 4, 4), f"{family}.layernorm": (WIDTH,)}
    else:
        block |= {f"attention.self.{name}": square for name in ("query", "key", "value")}
        block |= {"attention.output.LayerNorm": (WIDTH,), "output.LayerNorm": (WIDTH,)}
        tables = {"word": 400, "position": 66} | {"bert": {"token_type": 2}, "roberta": {"token_type": 1}}.get(
            family, {}
        )
        outer |= {f"{family}.embeddings.{name}_embeddings": (rows, WIDTH) for name, rows in tables.items()}
        outer[f"{family}.embeddings.LayerNorm"] = (WIDTH,)
    if family == "bert":
        outer["bert.pooler.dense"] = square
    elif family == "roberta":
        outer["classifier.out_proj"] = outer.pop("classifier")
        outer["classifier.dense"] = square
    elif family == "distilbert":
        layers = "distilbert.transformer.layer"
        block = {f"attention.{name}_lin": square for name in ("q", "k", "v", "out")}
        block |= {"ffn.lin1": wide, "ffn.lin2": narrow, "sa_layer_norm": (WIDTH,), "output_layer_norm": (WIDTH,)}
        outer["pre_classifier"] = square
    elif family == "vit":
        block |= {"layernorm_before": (WIDTH,), "layernorm_after": (WIDTH,)}
    else:
        del block["intermediate.dense"], block["output.dense"]
        block |= {"mlp.fc1": (32, WIDTH), "mlp.fc2": (WIDTH, 32), "norm1": (WIDTH,), "norm2": (WIDTH,)}
        outer["classifier"] = (3, 2 * WIDTH)
    return outer | {f"{layers}.{index}.{name}": shape for index in range(3) for name, shape in block.items()}


def weight_shapes(family):
    shapes = {}
    for name, shape in modules(family).items():
        shapes[name + ".weight"] = shape
        if not name.endswith("_embeddings"):
            shapes[name + ".bias"] = shape[:1]
    if family in ("vit", "dinov2"):
        shapes[f"{family}.embeddings.cls_token"] = (1, 1, WIDTH)
        shapes[f"{family}.embeddings.position_embeddings"] = (1, 10 if family == "vit" else 26, WIDTH)
    if family == "dinov2":
        shapes["dinov2.embeddings.mask_token"] = (1, WIDTH)
        shapes |= {f"dinov2.encoder.layer.{i}.layer_scale{j}.lambda1": (WIDTH,) for i in range(3) for j in (1, 2)}
    return shapes


def write_model(folder, family, has_head=True):
    """Its head has the classes in another order than the data."""
    folder.mkdir(exist_ok=True)
    config = FAMILIES[family] | {"model_type": family, "id2label": dict(enumerate(["GOOD", "BAD", "FAIR"]))}
    shapes = weight_shapes(family)
    if not has_head:
        config["architectures"] = [config["architectures"][0].split("For")[0] + "Model"]
        shapes = {name.split(".", 1)[1]: shape for name, shape in shapes.items() if name.startswith(family)}
    (folder / "config.json").write_text(json.dumps(config))
    tiny.write_tensors(folder / "model.safetensors", {name: tiny.drawn(name, shape) for name, shape in shapes.items()})
    if family in ("vit", "dinov2"):
        (folder / "preprocessor_config.json").write_text(json.dumps(PICTURES))
    else:
        (folder / "tokenizer.json").write_text(json.dumps(tokenizer(family)))
        (folder / "tokenizer_config.json").write_text(json.dumps({"pad_token": "[MASK]"}))


def rows():
    """Of very different lengths, so that some pairs are cut off."""
    rng = random.Random(0)

    def sentence(most):
        return " ".join(rng.choices(tiny.WORDS[:16], k=rng.randint(1, most)))

    lengths = [5 if index // 4 % 2 else 30 for index in range(SAMPLES)]
    return [{"first": sentence(most), "second": sentence(most), "kind": rng.choice(CLASSES)} for most in lengths]


def pixels():
    """The bytes of [SAMPLES, 3, 12, 12]."""
    return random.Random(0).randbytes(SAMPLES * 3 * 12 * 12)
