"""The folder `inputs` of a run that `fit` starts. It holds the exported models and the arrays."""

import contextlib
import filecmp
import json
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._errors import error
from .._fields import INPUTS_FOLDER, NOTES_FILE, NOTES_VERSION
from .recipe import STUDENT

RATES_FILE = "rates.npy"
# The first values of what is trained. A run that goes on takes its checkpoint's instead.
_INITIAL_WEIGHTS = f"{STUDENT}.onnx.data"
# Another thread may want a name before the first has made its folder.
_NAMED: set[Path] = set()
_NAMING = threading.Lock()


def new_run_folder(name: str) -> Path:
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    folder, count = Path(stem), 1
    with _NAMING:
        while folder.exists() or folder.absolute() in _NAMED:
            count += 1
            folder = Path(f"{stem}-{count}")
        _NAMED.add(folder.absolute())
    return folder


def holds_a_run(folder: Path) -> bool:
    return (folder / "experiment.yaml").exists() and (folder / "sources.json").exists()


class RunInputs:
    """New files are written apart, and take their place only once all is checked."""

    def __init__(self, run_folder: Path, resumes: bool) -> None:
        self.folder = run_folder / INPUTS_FOLDER
        self._run_folder = run_folder
        self.goes_on = holds_a_run(run_folder)
        is_ours = (self.folder / NOTES_FILE).exists()
        if self.goes_on and not resumes:
            raise error("usage", f"{run_folder} already holds a run", "pass resume=True, or choose another `out`")
        if self.goes_on and not is_ours:
            raise error("usage", f"the run in {run_folder} was not begun by fit", "go on with it through baton.run")
        if self.folder.exists() and not is_ours:
            raise error("usage", f"the run would replace {self.folder}", "choose another `out`")

    @contextlib.contextmanager
    def staging(self) -> Iterator[Path]:
        """A folder for the new files. If they are not wanted in the end, nothing is left of them."""
        made = [folder for folder in (self._run_folder, *self._run_folder.parents) if not folder.exists()]
        try:
            self._run_folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix="exporting-", dir=self._run_folder) as scratch:
                (staged := Path(scratch, INPUTS_FOLDER)).mkdir()
                yield staged
        except OSError as failure:
            raise error("write", f"cannot write the run's inputs: {failure}") from None
        finally:
            for folder in made:
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def take(self, staged: Path, columns: list[str] | None) -> None:
        (staged / NOTES_FILE).write_text(json.dumps({"version": NOTES_VERSION, "columns": columns}) + "\n")
        if self.goes_on:
            self._require_the_same(staged)
            return
        # It can only be from a call that failed before its run began.
        shutil.rmtree(self.folder, ignore_errors=True)
        staged.rename(self.folder)

    def _require_the_same(self, staged: Path) -> None:
        names = {file.name for folder in (staged, self.folder) for file in folder.iterdir()}
        compared = sorted(names - {_INITIAL_WEIGHTS, RATES_FILE})
        _, differing, missing = filecmp.cmpfiles(staged, self.folder, compared, shallow=False)
        if differing or missing:
            name = (differing + missing)[0]
            kinds = {".npy": "the data", ".frozen": "a frozen weight", ".json": "the DataFrame's columns"}
            what = kinds.get(Path(name).suffix, "the model" if name.startswith(STUDENT) else "the loss or the teacher")
            hint = "give it as it was, with the same PyTorch, or start a new run"
            raise error("value", f"cannot resume the run in {self._run_folder}: {what} has changed ({name})", hint)
        if all((folder / RATES_FILE).exists() for folder in (staged, self.folder)):
            new, old = np.load(staged / RATES_FILE), np.load(self.folder / RATES_FILE)
            if new.shape[1] != old.shape[1] or not np.array_equal(new[: len(old)], old[: len(new)]):
                what = f"cannot resume the run in {self._run_folder}: the scheduler gives other rates than before"
                raise error("value", what, "give it as it was when the run began")
            if len(new) > len(old):
                (staged / RATES_FILE).replace(self.folder / RATES_FILE)

    def discard_if_unused(self) -> None:
        """After a failure."""
        if not holds_a_run(self._run_folder) and not (self._run_folder / "starting").exists():
            shutil.rmtree(self.folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                self._run_folder.rmdir()
