"""How many prompts of a chat file each model answers with exactly their completion: FILE MODEL..."""

import json
import subprocess
import sys
from pathlib import Path

from cluster import ROOT
from runs import header, row


def answer(model: str, prompt: str) -> str:
    words = [str(ROOT / "build/bin/baton"), "generate", model, f"--prompt={prompt}", "--max-tokens=96", "--json"]
    return str(json.loads(subprocess.check_output(words))["text"]).strip()


def main() -> None:
    samples = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    header("model", "exact matches", "share")
    for model in sys.argv[2:]:
        right = sum(answer(model, sample["prompt"]) == sample["completion"] for sample in samples)
        row(model, f"{right} of {len(samples)}", f"{right / len(samples):.0%}")


if __name__ == "__main__":
    main()
