"""Tiny language models, tokenizers and conversations, written with the standard library alone.

The tests and the script that asks transformers for their reference values make the same files from this.
"""

import array
import itertools
import json
import math
import random
import struct
from collections import Counter

# More classes than a chunk of the loss has, and more than the tokenizer uses.
VOCABULARY = 2100
SENTENCE = "the a cat dog sat ran on under mat tree and why is it red blue 12 345 naïve 猫 don't"
WORDS = SENTENCE.split()
HARD_TEXTS = [
    "the cat sat on 1234567 mats, costing $3.14",
    "  two spaces,\ttabs\t\tand   runs \n\n of them  ",
    "na\u00efve, nai\u0308ve, İstanbul and ǅ",
    "猫が好き 我爱猫 😀👩‍👩‍👧",
    "DON'T you've it's",
    "text with <|end|> and <|start|>inside [MASK] it",
    "\u00a0\u180e\u2028\u200b\x7f x²½",
    " ",
]
SPECIAL = ["<unk>", "<|start|>", "<|end|>", "[MASK]"]
TEMPLATE = """{% if messages[0].role != 'system' %}
{{ bos_token }}system
be the cat{{ eos_token }}
{% endif %}
{% for message in messages %}
{{ bos_token ~ message.role }}
{{ message['content'] | trim }}{{ eos_token }}
{% endfor %}
{% if add_generation_prompt %}
{{ bos_token }}assistant
{% endif %}"""
QWEN_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def byte_alphabet():
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    return [chr(byte if byte in printable else 256 + others.index(byte)) for byte in range(256)]


def learn_merges(words):
    """Merges the commonest pair until each word is one token."""
    words, merges = [list(word) for word in words], []
    while pairs := Counter(pair for word in words for pair in itertools.pairwise(word)):
        merges.append(best := pairs.most_common(1)[0][0])
        for word in words:
            for at in range(len(word)):
                if tuple(word[at : at + 2]) == best:
                    word[at : at + 2] = ["".join(best)]
    return merges


def bpe(alphabet, words, **options):
    merges = learn_merges(words)
    tokens = dict.fromkeys([*SPECIAL, *alphabet, *map("".join, merges)])
    return {"type": "BPE", "vocab": {token: i for i, token in enumerate(tokens)}, "merges": merges, **options}


def tokenizer(kind):
    """One in the manner of "smollm", "qwen", "llama2", "mistral" or "bert"."""
    added = [
        {"id": i, "content": token, "special": True, "normalized": False, "single_word": False}
        | {"lstrip": token == "[MASK]", "rstrip": token == "[MASK]"}
        for i, token in enumerate(SPECIAL)
    ]
    file = {"version": "1.0", "added_tokens": added}
    bytes_only = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": kind == "smollm"}
    if kind in ("smollm", "qwen"):
        alphabet = byte_alphabet()
        words = ["".join(alphabet[b] for b in text.encode()) for w in [*WORDS, "  "] for text in (w, " " + w)]
        first = {"type": "Digits", "individual_digits": True}
        if kind == "qwen":
            first = {"type": "Split", "pattern": {"Regex": QWEN_PATTERN}, "behavior": "Isolated", "invert": False}
            file["normalizer"] = {"type": "NFC"}
        steps = {"type": "Sequence", "pretokenizers": [first, bytes_only]}
        return file | {"pre_tokenizer": steps, "decoder": bytes_only, "model": bpe(alphabet, words)}
    around = [{"SpecialToken": {"id": "<|start|>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    start = {"<|start|>": {"id": "<|start|>", "ids": [1], "tokens": ["<|start|>"]}}
    file["post_processor"] = {"type": "TemplateProcessing", "single": around, "pair": around, "special_tokens": start}
    letters = sorted(set("".join(WORDS)) | set("esyu"))
    if kind == "bert":
        tokens = dict.fromkeys([*SPECIAL, *WORDS, *letters, *("##" + letter for letter in letters), ",", "'"])
        model = {"type": "WordPiece", "vocab": {token: i for i, token in enumerate(tokens)}, "unk_token": "<unk>"}
        cleaning = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True, "lowercase": True}
        return file | {
            "normalizer": cleaning,
            "pre_tokenizer": {"type": "BertPreTokenizer"},
            "model": model | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
        }
    space = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    if kind == "llama2":
        file["normalizer"] = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, space]}
    else:
        file["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
    back = [space | {"pattern": {"String": "▁"}, "content": " "}, {"type": "ByteFallback"}, {"type": "Fuse"}]
    back.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    alphabet = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", *letters]
    model = bpe(alphabet, ["▁" + w for w in [*WORDS, "▁"]], byte_fallback=True, unk_token="<unk>", fuse_unk=True)
    return file | {"decoder": {"type": "Sequence", "decoders": back}, "model": model}


LLAMA = {"vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 512, "eos_token_id": 2}
STRETCHED = {"factor": 4.0, "original_max_position_embeddings": 32}
FAMILIES = {
    "llama": LLAMA
    | {"model_type": "llama", "tie_word_embeddings": True, "rope_theta": 500.0}
    | {"rope_scaling": STRETCHED | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}},
    "mistral": LLAMA
    | {"model_type": "mistral", "sliding_window": 9, "head_dim": 16}
    | {"rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 900.0}},
    "qwen2": LLAMA | {"model_type": "qwen2", "rope_scaling": STRETCHED | {"type": "yarn"}},
    "qwen3": LLAMA | {"model_type": "qwen3", "head_dim": 16, "tie_word_embeddings": True},
    "gpt2": {"model_type": "gpt2", "vocab_size": VOCABULARY, "n_embd": 32, "n_layer": 2, "n_head": 4, "n_inner": 40}
    | {"n_positions": 128, "attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0, "eos_token_id": 2, "bos_token_id": 1},
}
TOKENIZERS = {"llama": "smollm", "mistral": "mistral", "qwen2": "qwen", "qwen3": "qwen", "gpt2": "smollm"}


def linear_layers(config):
    """The outputs and inputs of each."""
    if config["model_type"] == "gpt2":
        sizes = {"attn.c_attn": (96, 32), "attn.c_proj": (32, 32), "mlp.c_fc": (40, 32), "mlp.c_proj": (32, 40)}
        return {f"transformer.h.{i}.{name}": size for i in range(2) for name, size in sizes.items()}
    head = config.get("head_dim", 8)
    sizes = {"self_attn.q_proj": (4 * head, 32), "self_attn.o_proj": (32, 4 * head), "mlp.down_proj": (32, 40)}
    sizes |= {f"self_attn.{x}_proj": (2 * head, 32) for x in "kv"} | {f"mlp.{x}_proj": (40, 32) for x in ("gate", "up")}
    return {f"model.layers.{i}.{name}": size for i in range(2) for name, size in sizes.items()}


def weight_shapes(config):
    family, shapes = config["model_type"], {}
    for name, (outputs, inputs) in linear_layers(config).items():
        shapes[name + ".weight"] = (inputs, outputs) if family == "gpt2" else (outputs, inputs)
        if family == "gpt2" or (family == "qwen2" and name[-6:] in ("q_proj", "k_proj", "v_proj")):
            shapes[name + ".bias"] = (outputs,)
        if family == "qwen3" and name[-6:] in ("q_proj", "k_proj"):
            shapes[name[:-4] + "norm.weight"] = (16,)
    if family == "gpt2":
        norms = ["ln_f", *(f"h.{i}.ln_{j}" for i in range(2) for j in (1, 2))]
        shapes |= {f"transformer.{norm}.{part}": (32,) for norm in norms for part in ("weight", "bias")}
        return shapes | {"transformer.wte.weight": (VOCABULARY, 32), "transformer.wpe.weight": (128, 32)}
    norms = ["norm", *(f"layers.{i}.{kind}_layernorm" for i in range(2) for kind in ("input", "post_attention"))]
    shapes |= {f"model.{norm}.weight": (32,) for norm in norms} | {"model.embed_tokens.weight": (VOCABULARY, 32)}
    return shapes if config.get("tie_word_embeddings") else shapes | {"lm_head.weight": (VOCABULARY, 32)}


def drawn(name, shape):
    """Values that bf16 holds exactly."""
    rng = random.Random(name)
    middle = 1 if len(shape) == 1 and name.endswith("weight") else 0
    return shape, [middle + rng.randint(-40, 40) / 128 for _ in range(math.prod(shape))]


def write_tensors(path, tensors, dtype="F32"):
    header, data = {}, b""
    for name, (shape, values) in tensors.items():
        raw = array.array("q" if dtype == "I64" else "f", values).tobytes()
        raw = array.array("H", raw)[1::2].tobytes() if dtype == "BF16" else raw
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode()
    path.write_bytes(struct.pack("<Q", len(text)) + text + data)


def read_tensors(path):
    """The floats of each."""
    data = path.read_bytes()
    start = 8 + struct.unpack("<Q", data[:8])[0]
    places = {name: entry["data_offsets"] for name, entry in json.loads(data[8:start]).items() if "dtype" in entry}
    return {name: list(array.array("f", data[start + a : start + b])) for name, (a, b) in places.items()}


def write_tokenizer(folder, kind, template=TEMPLATE):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer(kind)))
    # As in SmolLM2, padding is the end token.
    settings = {"bos_token": "<|start|>", "eos_token": {"content": "<|end|>", "__type": "AddedToken"}}
    settings |= {"pad_token": "<|end|>", "tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def write_model(folder, family):
    """Llama's is in bf16, and Mistral's in shards. `start.safetensors` has the first values of adapters of rank 4."""
    config = FAMILIES[family]
    write_tokenizer(folder, TOKENIZERS[family])
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name: drawn(name, shape) for name, shape in weight_shapes(config).items()}
    if family == "mistral":
        files = {name: f"model-{i % 2 + 1}.safetensors" for i, name in enumerate(tensors)}
        for file in set(files.values()):
            write_tensors(folder / file, {name: tensors[name] for name in tensors if files[name] == file})
        (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": files}))
    else:
        write_tensors(folder / "model.safetensors", tensors, "BF16" if family == "llama" else "F32")
    adapters = {}
    for name, (outputs, inputs) in linear_layers(config).items():
        adapters[f"{name}.lora_A.weight"] = drawn(name, (4, inputs))
        adapters[f"{name}.lora_B.weight"] = ((outputs, 4), [0] * 4 * outputs)
    write_tensors(folder / "start.safetensors", adapters)


def conversations(count=40):
    """Of one to three turns, and of very different lengths."""
    rng = random.Random(0)

    def message(role, most):
        return {"role": role, "content": " ".join(rng.choices(WORDS[:16], k=rng.randint(1, most)))}

    return [
        [message(role, 2 + 6 * (i // 4 % 2)) for _ in range(1 + (i % 12 == 5) + (i == 5)) for role in ROLES]
        for i in range(count)
    ]


ROLES = ("user", "assistant")
PROMPT = "why is the cat red"
PROBE = [(7 * i * i + 3) % 300 for i in range(40)]
