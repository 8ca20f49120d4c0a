"""`fit`, which can be named and documented without importing PyTorch."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from ._errors import require
from ._job import Callback
from ._rule import Rule
from ._run import Run
from ._training import PathLike, RunOptions

if TYPE_CHECKING:
    import torch

# As an experiment's file has it: a word, or a dict of keys.
Keys = str | Mapping[str, Any]


def fit(
    model: "torch.nn.Module",
    data: Any,
    *,
    loss: Callable[..., Any] | Keys | Sequence[Keys] | None = None,
    optimizer: "torch.optim.Optimizer | Keys | None" = None,
    scheduler: "torch.optim.lr_scheduler.LRScheduler | Keys | None" = None,
    scheduler_every: Literal["step", "epoch"] | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    batch_size: int = 64,
    micro_batches: int = 1,
    shuffle: bool = True,
    clip_norm: float | None = None,
    precision: Literal["float32", "bf16"] = "float32",
    seed: int = 0,
    test: Any = None,
    validation: Any = None,
    label: str | Sequence[str] | None = None,
    teacher: "torch.nn.Module | None" = None,
    distill: Callable[..., Any] | Keys | Sequence[Keys] | None = None,
    devices: int | Sequence[str] | Mapping[str, Any] | None = None,
    placement: Sequence[Mapping[str, Any]] | None = None,
    clients: Mapping[str, Any] | None = None,
    check: bool = True,
    out: PathLike | None = None,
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
    """Trains a PyTorch model across devices. The model then holds the trained weights.

    `data` is (inputs, target), a dict, a DataFrame or a Dataset of such samples. `loss` gets the model's output and the
    target; without it, the model must return its loss. `devices` is a number of local agents, among which the model is
    split evenly, or those of an experiment. Before training, one step is compared with PyTorch's.

    The keywords from `out` on are those of `run`. docs/python.md describes them all.
    """
    for module in ("torch", "onnxscript"):
        require(module, "torch")
    from ._pytorch.fitting import Fitting, Request

    def stated(**values: Any) -> dict[str, Any]:
        return {key: value for key, value in values.items() if value is not None}

    request = Request(
        model=model,
        sources={"train": data, **stated(test=test, validation=validation)},
        label=label,
        loss=loss,
        optimizer=optimizer,
        scheduler=scheduler,
        scheduler_every=scheduler_every,
        teacher=teacher,
        distill=distill,
        train=stated(
            epochs=epochs,
            steps=steps,
            batch_size=batch_size,
            micro_batches=micro_batches,
            shuffle=shuffle,
            clip_norm=clip_norm,
            precision=precision,
        ),
        top=stated(seed=seed, devices=devices, placement=placement, clients=clients),
        check=check,
    )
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
    return Fitting(request, options).start()
