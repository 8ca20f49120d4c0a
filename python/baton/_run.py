"""Starting a run, and what can be done with one."""

import html
import json
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ._arrays import Array, for_engine
from ._errors import error
from ._fields import columns_of_run, is_table, named_fields, table_values
from ._job import Callback, Job, Result
from ._progress import screen, show_warnings
from ._rule import Rule
from ._training import PathLike, RunOptions, Training, assignments


class Run:
    """A run's folder. If this process trains the run, it can also be waited for and stopped.

    Until a run has finished, its model is that of the newest checkpoint. `model` chooses among several.
    """

    __module__ = "baton"

    def __init__(self, folder: PathLike, training: Training | None = None) -> None:
        self.folder = Path(folder).absolute()
        self._training = training

    @property
    def summary(self) -> dict[str, Any]:
        """summary.json, which a run writes as it ends."""
        file = self.folder / "summary.json"
        if not file.exists():
            raise error("usage", f"the run in {self.folder} has not ended, so it has no summary", "wait() for it")
        return dict(_parse(file, file.read_bytes()))

    @property
    def metrics(self) -> list[dict[str, Any]]:
        """A dict for each step and evaluation so far, as in metrics.jsonl."""
        return self._lines("metrics.jsonl")

    @property
    def events(self) -> list[dict[str, Any]]:
        """A dict for each thing that has happened, as in events.jsonl."""
        return self._lines("events.jsonl")

    @property
    def status(self) -> str:
        """ "running" in this process; "finished", "failed" or "interrupted"; or else "unfinished"."""
        if self._training is not None and self._training.is_going:
            return "running"
        return str(self.summary["status"]) if (self.folder / "summary.json").exists() else "unfinished"

    def wait(self, timeout: float | None = None) -> bool:
        """Returns whether the run has ended within so many seconds, and raises its failure. Ctrl-C stops it."""
        return self._own_training().wait(timeout)

    def stop(self) -> None:
        """Saves a checkpoint, and returns once the run and its agents have ended."""
        self._own_training().stop()

    def weights(self, model: str | None = None) -> dict[str, Array]:
        """Named and laid out as in PyTorch."""
        return self._call("weights", model=model).arrays

    def checkpoint(self) -> dict[str, Array]:
        """The tensors of the newest checkpoint: what is trained, and the optimizer's state."""
        return self._call("checkpoint").arrays

    def evaluate(self, *, model: str | None = None, set: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The scores on the test data, as `baton eval --json` gives them."""
        return self._call("eval", model=model, set=assignments(set)).figures

    def predict(self, inputs: Any, *, model: str | None = None, batch_size: int = 64) -> Any:
        """The model's output as an array, or a dict of them if it has several.

        `inputs` is an array or a tensor, a tuple or a dict of those, a DataFrame, or a path as `baton predict` takes.
        """
        options = {"model": model, "batch_size": batch_size}
        if isinstance(inputs, str | Path):
            outputs = self._call("predict", input=[inputs], **options).arrays
        elif is_table(inputs) and columns_of_run(self.folder) is None:
            with tempfile.TemporaryDirectory() as folder:
                inputs.to_csv(Path(folder, "table.csv"), index=False)
                outputs = self._call("predict", input=[Path(folder, "table.csv")], **options).arrays
        else:
            if is_table(inputs):
                inputs = table_values(inputs, columns_of_run(self.folder))
            arrays = {name: for_engine(value, f"'{name}'") for name, value in named_fields(inputs, "input").items()}
            if not arrays:
                raise error("usage", "there is no input to predict from")
            outputs = self._call("predict", arrays, **options).arrays
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs

    def generate(
        self,
        prompt: str,
        *,
        max_tokens: int = 256,
        temperature: float = 0,
        top_p: float = 1,
        seed: int = 0,
        raw: bool = False,
        model: str | None = None,
    ) -> str:
        """A language model's answer."""
        sampling = {"max_tokens": max_tokens, "temperature": temperature, "top_p": top_p, "seed": seed}
        return str(self._call("generate", None, prompt=prompt, raw=raw, model=model, **sampling).figures["text"])

    def export(self, path: PathLike, *, format: str | None = None, model: str | None = None) -> Path:
        """As `baton export`: "onnx", "peft", "transformers" or "gguf". By default the path's ending decides."""
        self._call("export", output=path, format=format, model=model)
        return Path(path)

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        # The run's failure must not hide another that is on its way.
        if self._training is not None and (kind is None or self._training.is_going):
            self.stop()

    def __repr__(self) -> str:
        return f"<baton.Run {self.status} in {self.folder}>"

    def _repr_html_(self) -> str | None:
        """A notebook shows the report. In a frame, its styles and scripts stay apart from the notebook's."""
        report = self.folder / "report.html"
        if not report.exists():
            return None
        page = html.escape(report.read_text(encoding="utf-8"))
        return f'<iframe sandbox="allow-scripts" style="width:100%;height:48em;border:0" srcdoc="{page}"></iframe>'

    def _own_training(self) -> Training:
        if self._training is None:
            raise error("usage", f"this process does not train the run in {self.folder}", "see baton status")
        return self._training

    def _lines(self, name: str) -> list[dict[str, Any]]:
        file = self.folder / name
        # What follows the last line's end is still being written.
        return [_parse(file, line) for line in file.read_bytes().split(b"\n")[:-1]] if file.exists() else []

    def _call(self, command: str, inputs: Mapping[str, Array] | None = None, /, **options: Any) -> Result:
        supplies = self._training.supplies if self._training is not None and command == "eval" else None
        return Job(command, {"folder": self.folder, **options}, [screen(), show_warnings], supplies, inputs).finish()


def _parse(file: Path, text: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as failure:
        raise error("data", f"{file} is damaged: {failure}") from None


def run(
    experiment: PathLike | Mapping[str, Any],
    out: PathLike | None = None,
    *,
    set: Mapping[str, Any] | None = None,
    resume: bool = False,
    background: bool = False,
    callbacks: Sequence[Callback] | Callback = (),
    progress: bool = True,
    tensorboard: PathLike | bool = False,
    listen: str | None = None,
    advertise: str | None = None,
    token_from: PathLike | None = None,
    web: str | None = None,
    web_url: str | None = None,
    certificate: PathLike | None = None,
    certificate_key: PathLike | None = None,
    metrics: str | None = None,
    profile: bool = False,
    trace: bool = False,
    aggregate: Rule | None = None,
) -> Run:
    """Trains an experiment, which is a YAML file or a dict with its keys, as `baton run` does.

    `set` changes keys by their dotted paths, as in {"train.epochs": 1}. With `background`, it returns once the run has
    begun. Each of `callbacks` gets every event as a dict. Ctrl-C saves a checkpoint, from which `resume` goes on.
    `aggregate(weights, uploads, state)` is your own rule for combining the clients' weights after a round.
    """
    options = RunOptions(
        out=out,
        set=set,
        resume=resume,
        background=background,
        callbacks=callbacks,
        progress=progress,
        tensorboard=tensorboard,
        listen=listen,
        advertise=advertise,
        token_from=token_from,
        web=web,
        web_url=web_url,
        certificate=certificate,
        certificate_key=certificate_key,
        metrics=metrics,
        profile=profile,
        trace=trace,
        aggregate=aggregate,
    )
    training = Training(experiment, options)
    return Run(training.folder, training)


def open(folder: PathLike) -> Run:
    """The run in a folder, whether it has finished or not, and whoever has trained it."""
    if not all(Path(folder, name).is_file() for name in ("experiment.yaml", "sources.json")):
        raise error("usage", f"{folder} holds no run", "name the folder that a run had as `out`")
    return Run(folder)
