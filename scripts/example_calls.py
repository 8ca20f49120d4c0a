"""Turns function calls of the Berkeley Function-Calling Leaderboard into chat files: WHEEL FOLDER.

The questions and answers are the Gorilla project's, under Apache-2.0. They are a benchmark, so a model that is
tuned on some of them has no place in its ranking. Every fifth goes into the test file.
"""

import json
import sys
import zipfile
from pathlib import Path
from typing import Any

PARTS = ["simple_python", "simple_java", "simple_javascript"]


def first_choices(accepted: Any) -> Any:
    """Each argument lists the values that count as right, and "" if it may be left out."""
    if isinstance(accepted, list):
        return [first_choices(item) for item in accepted]
    if not isinstance(accepted, dict):
        return accepted
    choices = {name: values if isinstance(values, list) else [values] for name, values in accepted.items()}
    return {name: first_choices(values[0]) for name, values in choices.items() if values and "" not in values}


def signature(function: dict[str, Any]) -> str:
    parameters = function["parameters"]
    required = [f"{name}: {parameters['properties'][name]['type']}" for name in parameters["required"]]
    return f"{function['name']}({', '.join(required)})"


def samples(wheel: zipfile.ZipFile, part: str) -> list[dict[str, str]]:
    def lines(folder: str) -> list[Any]:
        return [json.loads(line) for line in wheel.read(f"bfcl_eval/{folder}/BFCL_v4_{part}.json").splitlines()]

    result = []
    for question, answer in zip(lines("data"), lines("data/possible_answer"), strict=True):
        ((name, accepted),) = answer["ground_truth"][0].items()
        function, arguments = question["function"][0], first_choices(accepted)
        required = function["parameters"]["required"]
        if not set(required) <= set(arguments):
            continue
        call = ", ".join(f"{key}={json.dumps(arguments[key])}" for key in required)
        prompt = f"Answer with one call of {signature(function)}.\n{question['question'][0][0]['content']}"
        result.append({"prompt": prompt, "completion": f"{name}({call})"})
    return result


def main() -> None:
    with zipfile.ZipFile(sys.argv[1]) as wheel:
        every = [sample for part in PARTS for sample in samples(wheel, part)]
    for name, is_test in (("calls-train", False), ("calls-test", True)):
        chosen = [json.dumps(sample) + "\n" for index, sample in enumerate(every) if (index % 5 == 0) == is_test]
        (Path(sys.argv[2]) / f"{name}.jsonl").write_text("".join(chosen))


if __name__ == "__main__":
    main()
