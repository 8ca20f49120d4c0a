"""Compares pictures with torchvision's, and mAP with that of pycocotools."""

import contextlib
import csv
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from PIL import Image, ImageOps
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.transforms import v2

ROOT = Path(__file__).resolve().parents[2]
SCENES = ROOT / "configs/data/files/scenes"


def baton(*words):
    return subprocess.check_output([ROOT / "build/bin/baton", *map(str, words)], text=True)


def write_pictures(folder):
    coarse = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 13, 3), np.uint8))
    picture = coarse.resize((131, 90), Image.Resampling.BICUBIC)
    folder.mkdir(parents=True)
    for mode in ("RGB", "L", "P", "1", "RGBA", "LA"):
        picture.convert(mode).save(folder / f"{mode}.png")
    for mode in ("RGB", "L", "CMYK"):
        picture.convert(mode).save(folder / f"{mode}.jpg", progressive=mode == "L")
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        for kind in ("jpg", "png"):
            picture.save(folder / f"turned{orientation}.{kind}", exif=exif)
    coarse.resize((1310, 900), Image.Resampling.BICUBIC).save(folder / "large.jpg")


def compare_pictures(scratch):
    folder = scratch / "pictures/0"
    write_pictures(folder)
    experiment = {
        "data": {
            "train": {"images": "pictures"},
            "transforms": [{"type": "resize", "size": 40}, {"type": "center_crop", "size": 32}],
        },
        "models": {"seen": {"layers": [{"type": "flatten", "name": "flat"}, {"type": "dense", "units": 2}]}},
    }
    (scratch / "e.yaml").write_text(json.dumps(experiment))
    baton("run", scratch / "e.yaml", "--out", scratch / "run", "--metrics", "127.0.0.1:0")
    baton("export", scratch / "run", "--output", scratch / "m.onnx")
    # The export, cut short after its first layer, gives the pictures as the model sees them.
    model = onnx.load(scratch / "m.onnx")
    model.graph.output[0].name = next(node for node in model.graph.node if node.op_type == "Flatten").output[0]
    onnx.save(model, scratch / "m.onnx")
    baton("predict", scratch / "m.onnx", "--input", folder, "--output", scratch / "seen.npy")
    steps = v2.Compose([v2.Resize(40), v2.CenterCrop(32), v2.PILToTensor()])
    distances = {}
    for file, ours in zip(sorted(folder.iterdir()), np.load(scratch / "seen.npy"), strict=True):
        theirs = steps(ImageOps.exif_transpose(Image.open(file)).convert("RGB")).numpy().ravel()
        distances[file.name] = round(np.abs(255 * ours - theirs).max())
    shrunk = distances.pop("large.jpg")
    print(f"{len(distances)} kinds of picture are within {max(distances.values())} of 255 levels of torchvision's,")
    print(f"and a JPEG that is decoded at an eighth of its size is within {shrunk}.")
    assert max(distances.values()) <= 1 and shrunk <= 4, distances


def compare_map(run, scratch):
    ours = json.loads(baton("eval", run, "--json"))["map"]
    baton("predict", run, "--input", SCENES / "test", "--output", scratch / "found.csv", "--min-score", 0)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(SCENES / "test.json")
        numbers = {category["name"]: number for number, category in truth.cats.items()}
        found = []
        for line in csv.DictReader((scratch / "found.csv").read_text().splitlines()):
            left, top, right, bottom = (float(line[edge]) for edge in ("xmin", "ymin", "xmax", "ymax"))
            place = {"image_id": int(Path(line["sample"]).stem), "bbox": [left, top, right - left, bottom - top]}
            found.append({**place, "category_id": numbers[line["label"]], "score": float(line["probability"])})
        evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    print(f"mAP at 0.5 is {ours:.5f}, and {evaluation.stats[1]:.5f} by pycocotools from the rounded CSV.")
    assert abs(ours - evaluation.stats[1]) < 5e-4


def main(scratch):
    compare_pictures(scratch)
    run = Path(sys.argv[1]) if sys.argv[1:] else scratch / "ssd"
    if not sys.argv[1:]:
        print(baton("run", ROOT / "configs/data/ssd.yaml", "--out", run, "--metrics", "127.0.0.1:0").splitlines()[-3])
    compare_map(run, scratch)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
