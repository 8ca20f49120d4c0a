"""Counts what can be known of the CUDA back end's speed without a GPU: instructions, kernels, launches and waits.

The simulated GPU leaves the kernels that Baton generates, NVRTC compiles them, and nvdisasm lists their machine code.
"""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
CAPABILITIES = [75, 80, 86, 89, 90]
# The counted model has 64 channels, of which a thread takes four.
LANES = 4


@dataclass
class Row:
    measure: str
    value: float
    most: float


def on_simulated_gpu(folder: Path, program: str, *words: str) -> Path:
    folder.mkdir()
    environment = os.environ | {"BATON_SIMULATED_GPU": f"compiler={os.environ.get('CXX', 'c++')} log={folder}"}
    subprocess.run([ROOT / "build/bin" / program, *words], env=environment, check=True, stdout=subprocess.DEVNULL)
    return folder


def train(scratch: Path, name: str, experiment: Path, batch_size: int, steps: int) -> Path:
    np.save(scratch / "x.npy", np.random.default_rng(1).normal(size=(64, 1, 28, 28)).astype(np.float32))
    np.save(scratch / "y.npy", np.arange(64) % 10)
    settings = [
        f"data={{train: {{arrays: {{input: {scratch}/x.npy, label: {scratch}/y.npy}}}}}}",
        f"train={{steps: {steps}, batch_size: {batch_size}, optimizer: {{type: sgd, lr: 0.001, momentum: 0.9}}}}",
        "devices={gpu: {backend: cuda}}",
        "recovery={checkpoint_every: 1000, progress_timeout: 600s}",
    ]
    words = ["run", str(experiment), f"--out={scratch / f'{name}-run'}", "--metrics=127.0.0.1:0"]
    return on_simulated_gpu(scratch / name, "baton", *words, *(f"--set={setting}" for setting in settings))


def compiled(capability: int, source: Path) -> Path:
    function = ctypes.CDLL(str(ROOT / "build/lib/libbaton_cuda.so")).baton_cuda_compile
    function.restype = ctypes.c_char_p
    code = source.with_suffix(f".sm_{capability}.cubin")
    if failure := function(source.read_bytes(), capability, bytes(code)):
        sys.exit(f"{source.name} for sm_{capability}: {failure.decode()}")
    return code


def listing_of(source: Path) -> str:
    return subprocess.check_output([os.environ["BATON_NVDISASM"], "--print-code", compiled(90, source)], text=True)


def count_of(listing: str) -> int:
    """The instructions of the first loop, since a thread spends its time there. Without one, of the whole kernel."""
    count = 0
    labels: dict[str, int] = {}
    for label, instruction in re.findall(r"^(\.L_x_\d+):|/\*[0-9a-f]{4,}\*/\s+([^;]+);", listing, re.MULTILINE):
        if label:
            labels[label] = count
            continue
        jump = re.search(r"BRA.*(\.L_x_\d+)", instruction)
        if jump and jump[1] in labels:
            # A kernel ends with a jump to itself.
            return count if labels[jump[1]] == count else count + 1 - labels[jump[1]]
        count += 1
    return count


def instruction_rows(scratch: Path, known: set[str]) -> Iterator[Row]:
    point = {"type": "conv", "filters": 64, "kernel": 1, "bias": False}
    depthwise = point | {"kernel": 3, "padding": 1, "groups": 64}
    # The products between them keep the kernels apart.
    layers = [point, "relu", point, depthwise, point, "flatten", {"type": "dense", "units": 10}]
    (scratch / "e.yaml").write_text(json.dumps({"models": {"net": {"layers": layers}}}))
    kernels = train(scratch, "counted", scratch / "e.yaml", batch_size=8, steps=1)
    for measure, pattern, most in [
        ("Relu", "fused_Relu-*", 12),
        ("its gradient", "fused_ReluGrad-*", 12),
        ("3 x 3 depthwise, or its input's gradient", "fused_Mul_MulAdd-*", 60),
        ("its weights' gradient", "fused_Mul_ReduceSum-*", 60),
    ]:
        sources = [source for source in kernels.glob(f"{pattern}.cu") if source.name not in known]
        listings = [listing_of(source) for source in sources]
        yield Row(f"instructions an element: {measure}", max(map(count_of, listings)) / LANES, most)
        spills = sum(len(re.findall(r"\b(STL|LDL)", listing)) for listing in listings)
        yield Row("of those, to and from local memory", spills, 0)


def step_rows(scratch: Path) -> Iterator[Row]:
    steps = 9
    log = train(scratch, "mobilenetv2", ROOT / "configs/mobilenetv2.yaml", batch_size=2, steps=steps) / "waits.txt"
    # Each line is a wait, with the launches so far and the size of the last graph.
    waits = [[int(number) for number in line.split()[1::4]] for line in log.read_text().splitlines()]
    largest = waits[-1][1]
    first = next(index for index, (_, pieces) in enumerate(waits) if pieces == largest)
    steady = waits[first : first + 3]
    yield Row("mobilenetv2: kernels and library calls in a step", largest, 500)
    yield Row("launches from one wait to the next", max(after[0] - before[0] for before, after in pairwise(steady)), 1)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        scratch = Path(folder)
        sources = sorted(on_simulated_gpu(scratch / "cases", "baton-agent", "selftest", "--backend=cuda").glob("*.cu"))
        for capability in CAPABILITIES if "--all-generations" in sys.argv else []:
            # The first generation has no tensor cores for attention or products, and is never given those kernels.
            given = [source for source in sources if capability >= 80 or source.name.startswith("fused")]
            print(f"sm_{capability}: {len(list(pool.map(partial(compiled, capability), given)))} kernels compile")
        rows = [*instruction_rows(scratch, {source.name for source in sources}), *step_rows(scratch)]
    print("| measure | counted | at most |\n| --- | --- | --- |")
    for row in rows:
        print(f"| {row.measure} | {row.value:g} | {row.most:g} |")
    sys.exit(any(row.value > row.most for row in rows))


if __name__ == "__main__":
    main()
