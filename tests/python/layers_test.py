"""Includes between folders point one way: a file may include only its own folder and those listed before it."""

import re
import unittest
from pathlib import Path, PurePosixPath

ROOT = Path(__file__).resolve().parents[2]

# From the bottom up. A subfolder that is not listed belongs to its parent.
LAYERS = [
    "engine/base",
    "engine/platform",
    "engine/formats",
    "engine/graph",
    "engine/primitives",
    "engine/autodiff",
    "engine/memory",
    "engine/optim",
    "engine/operators",
    "engine/samples",
    "engine/losses",
    "engine/model",
    "engine/layers",
    "engine/runtime",
    "engine/backends/cpu",
    "engine/backends/gpu",
    "engine/backends/cuda",
    "engine/backends",
    "engine/backends/selftest",
    "engine/onnx",
    "engine/text",
    "engine/data",
    "engine/pretrained",
    "protocol/privacy",
    "protocol/messages",
    "protocol/contracts",
    "protocol/wire",
    "protocol/transport",
    "protocol/web",
    "protocol/metrics",
    "agent/core",
    "agent/worker",
    "agent/shell",
    "agent/host",
    "agent/web",
    "orchestrator/checkpoints",
    "orchestrator/hub",
    "orchestrator/privacy",
    "orchestrator/aggregation",
    "orchestrator/experiment",
    "orchestrator/schedule",
    "orchestrator/planner",
    "orchestrator/coordinator",
    "orchestrator/records",
    "orchestrator/audit",
    "orchestrator/monitor",
    "orchestrator/launch",
    "orchestrator/run",
    "orchestrator/cli",
    "capi",
    "packaging",
    "bench",
    "examples",
    "tests",
]
SOURCE_SUFFIXES = {".c", ".cpp", ".cu", ".h"}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(path):
    """The innermost listed folder that holds the file, or None."""
    return next((str(folder) for folder in PurePosixPath(path).parents if str(folder) in LAYERS), None)


def faults_of(path, text):
    own = layer_of(path)
    if own is None:
        return [f"{path}:1: its folder is not among the layers"]
    faults = []
    for number, line in enumerate(text.splitlines(), 1):
        if not (include := INCLUDE.match(line)):
            continue
        header = include[1]
        if ".." in PurePosixPath(header).parts:
            faults.append(f"{path}:{number}: {header} hides its folder; include it as baton/FOLDER/...")
        elif header.startswith("baton/"):
            other = layer_of(header.removeprefix("baton/"))
            if other is None:
                faults.append(f"{path}:{number}: the folder of {header} is not among the layers")
            elif LAYERS.index(other) > LAYERS.index(own):
                faults.append(f"{path}:{number}: {own} includes {header}, but {other} lies above it")
    return faults


def sources():
    for top in sorted(ROOT.iterdir()):
        # Builds hold generated sources, and links back into the tree.
        is_build = top.name == "build" or (top / "CMakeCache.txt").exists()
        if top.is_dir() and not is_build and not top.name.startswith("."):
            yield from (path for path in sorted(top.rglob("*")) if path.suffix in SOURCE_SUFFIXES)


class Layers(unittest.TestCase):
    def test_includes_point_down(self):
        faults = []
        for path in sources():
            faults += faults_of(path.relative_to(ROOT).as_posix(), path.read_text())
        self.assertFalse(faults, "\n" + "\n".join(faults))

    def test_no_two_headers_give_one_name_to_different_types(self):
        """The linker would silently take one's destructor for both."""
        homes = {}
        for path in (path for path in sources() if path.suffix == ".h"):
            spaces = []
            for line in path.read_text().splitlines():
                if opened := re.match(r"namespace (.*)\{$", line):
                    spaces.append(opened[1].strip())
                elif line.startswith("}  // namespace"):
                    spaces.pop()
                elif defined := re.match(r"(?:struct|class) (\w+)( final)?( :.*)? \{", line):
                    homes.setdefault("::".join([*spaces, defined[1]]), []).append(path.name)
        self.assertEqual({name: files for name, files in homes.items() if len(files) > 1}, {})

    def test_each_layer_exists(self):
        self.assertEqual([layer for layer in LAYERS if not (ROOT / layer).is_dir()], [])

    def test_an_include_that_points_up_is_named_with_its_line(self):
        text = '#include "baton/engine/base/error.h"\n#include "baton/engine/data/tables/sheet.h"\n'
        (fault,) = faults_of("engine/graph/graph.h", text)
        self.assertRegex(fault, r"^engine/graph/graph\.h:2: .* engine/data lies above it")

    def test_a_folder_that_is_not_listed_is_named(self):
        (fault,) = faults_of("engine/novel/thing.cpp", "")
        self.assertIn("engine/novel/thing.cpp:1: its folder is not among the layers", fault)


if __name__ == "__main__":
    unittest.main()
