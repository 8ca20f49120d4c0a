"""Writes Fashion-MNIST as class folders of PNG files, and composes scenes from its items, with their boxes."""

import gzip
import json
import random
import struct
import sys
import zlib
from pathlib import Path

DATA = Path("/usr/share/datasets/fashion-mnist")
CLASSES = ["top", "trouser", "pullover", "dress", "coat", "sandal", "shirt", "sneaker", "bag", "boot"]
ITEM, SCENE = 28, 96
SIZES = [20, 28, 36, 48]
# For each part: the files' prefix, and the numbers of pictures and of scenes.
PARTS = {"train": ("train", 6000, 8000), "test": ("t10k", 1000, 500)}

Rows = list[bytes]
Box = tuple[int, int, int, int]


def read_items(prefix: str) -> list[tuple[Rows, int]]:
    pixels = gzip.decompress((DATA / f"{prefix}-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress((DATA / f"{prefix}-labels-idx1-ubyte.gz").read_bytes())[8:]
    rows = [pixels[at : at + ITEM] for at in range(0, len(pixels), ITEM)]
    return [(rows[index * ITEM : (index + 1) * ITEM], label) for index, label in enumerate(labels)]


def write_png(path: Path, rows: Rows) -> None:
    def chunk(content: bytes) -> bytes:
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header = b"IHDR" + struct.pack(">IIBBBBB", len(rows[0]), len(rows), 8, 0, 0, 0, 0)
    data = b"IDAT" + zlib.compress(b"".join(b"\0" + row for row in rows))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(data) + chunk(b"IEND"))


def cut_out(item: Rows, size: int) -> Rows:
    """Resizes by the nearest pixel, and takes the empty margin off."""
    nearest = [(2 * at + 1) * ITEM // (2 * size) for at in range(size)]
    rows = [bytes(map(item[y].__getitem__, nearest)) for y in nearest]
    down = [y for y, row in enumerate(rows) if max(row) > 24]
    across = [x for x, column in enumerate(zip(*rows, strict=True)) if max(column) > 24]
    return [row[across[0] : across[-1] + 1] for row in rows[down[0] : down[-1] + 1]]


def touch(a: Box, b: Box) -> bool:
    return all(a[axis] < b[axis] + b[axis + 2] and b[axis] < a[axis] + a[axis + 2] for axis in (0, 1))


def compose(items: list[tuple[Rows, int]], dice: random.Random) -> tuple[Rows, list[tuple[Box, int]]]:
    scene = [bytearray(SCENE) for _ in range(SCENE)]
    placed: list[tuple[Box, int]] = []
    for item, label in dice.sample(items, dice.randint(1, 6)):
        rows = cut_out(item, dice.choice(SIZES))
        width, height = len(rows[0]), len(rows)
        box = (dice.randint(0, SCENE - width), dice.randint(0, SCENE - height), width, height)
        if any(touch(box, other) for other, _ in placed):
            continue
        for y, row in enumerate(rows, box[1]):
            scene[y][box[0] : box[0] + width] = row
        placed.append((box, label))
    return [bytes(row) for row in scene], placed


def write_scenes(folder: Path, part: str, items: list[tuple[Rows, int]], count: int) -> None:
    dice = random.Random(part)
    images, annotations = [], list[dict[str, object]]()
    for index in range(count):
        rows, placed = compose(items, dice)
        write_png(folder / part / f"{index:04}.png", rows)
        images.append({"id": index, "file_name": f"{part}/{index:04}.png", "width": SCENE, "height": SCENE})
        for box, label in placed:
            entry = {"image_id": index, "category_id": label, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            annotations.append({"id": len(annotations) + 1, **entry})
    info = {"description": "Generated scenes. Their items and labels are from Fashion-MNIST, by Zalando Research."}
    categories = [{"id": label, "name": name} for label, name in enumerate(CLASSES)]
    coco = {"info": info, "images": images, "annotations": annotations, "categories": categories}
    (folder / f"{part}.json").write_text(json.dumps(coco))


def main(folder: Path) -> None:
    for part, (prefix, pictures, scenes) in PARTS.items():
        items = read_items(prefix)
        for index, (rows, label) in enumerate(items[:pictures]):
            write_png(folder / "clothes" / part / CLASSES[label] / f"{index:04}.png", rows)
        write_scenes(folder / "scenes", part, items, scenes)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
