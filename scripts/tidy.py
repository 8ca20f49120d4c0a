"""Runs clang-tidy on every source file of a finished build, and remembers clean results by content.

Usage: tidy.py CLANG_TIDY BUILD_DIR CACHE_DIR
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def includes_by_source(build: Path) -> dict[Path, set[Path]]:
    """Ninja lists, for each object, its source and then the headers that it read."""
    listing = subprocess.check_output(["ninja", "-C", str(build), "-t", "deps"], text=True)
    resolve = cache(lambda name: (build / name).resolve())
    includes: dict[Path, set[Path]] = {}
    for block in listing.split("\n\n"):
        paths = [resolve(line.strip()) for line in block.splitlines()[1:]]
        if paths:
            includes.setdefault(paths[0], set()).update(paths)
    return includes


def sources_in(compiled: Path) -> list[Path]:
    """A unity build compiles files that only include the real sources."""
    if compiled.parent.name != "Unity":
        return [compiled]
    return [Path(name) for name in re.findall(r'^#include "(.+)"$', compiled.read_text(), re.MULTILINE)]


def main() -> None:
    tidy, build, results = sys.argv[1], Path(sys.argv[2]).resolve(), Path(sys.argv[3])
    results.mkdir(parents=True, exist_ok=True)
    version = subprocess.check_output([tidy, "--version"], text=True)
    includes = includes_by_source(build)
    # A unit is checked as a whole, like it is compiled. File by file, the same headers would take most of the time.
    commands: dict[Path, str] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        compiled = Path(entry["file"]).resolve()
        is_generated = all(build in source.resolve().parents for source in sources_in(compiled))
        if not is_generated:
            commands[compiled] = commands.get(compiled, "") + entry["command"].replace(str(ROOT), "")

    def is_clean(source: Path) -> bool:
        settings = [folder / ".clang-tidy" for folder in source.parents if (folder / ".clang-tidy").exists()]
        contents = sorted(digest(path) for path in [*includes[source], *settings] if path.parent.name != "Unity")
        marker = results / hashlib.sha256("".join([version, commands[source], *contents]).encode()).hexdigest()
        if marker.exists():
            return True
        # The standard library calls functions that it has deprecated itself.
        extra = ["--extra-arg=-Wno-unknown-warning-option", "--extra-arg=-Wno-deprecated-declarations"]
        command = [tidy, "-p", str(build), "--quiet", *extra, str(source)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == 0:
            marker.touch()
        else:
            print(result.stdout or result.stderr, flush=True)
        return result.returncode == 0

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(is_clean, commands)).count(False)
    if failures:
        sys.exit(f"clang-tidy found problems in {failures} of {len(commands)} units")


if __name__ == "__main__":
    main()
