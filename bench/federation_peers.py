"""FedAvg with the cnn in Flower's simulation or in pfl's. Prints the time at which each round has ended."""

import gzip
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

DATA = Path("/usr/share/datasets/fashion-mnist")
CLIENTS, CHOSEN, SAMPLES, BATCH, RATE, ROUNDS = 1000, 50, 60, 20, 0.05, 8


def write_samples(folder: Path) -> None:
    """By client and ready to train on, so that a peer's client only maps its own."""
    images, labels = (gzip.decompress(next(DATA.glob(f"train-{kind}*")).read_bytes()) for kind in ("images", "labels"))
    inputs = (np.frombuffer(images, np.uint8, offset=16).astype(np.float32) / 255 - 0.286) / 0.353
    np.save(folder / "x.npy", inputs.reshape(CLIENTS, SAMPLES, 1, 28, 28))
    np.save(folder / "y.npy", np.frombuffer(labels, np.uint8, offset=8).astype(np.int64).reshape(CLIENTS, SAMPLES))


def samples_of(folder: Path, client: int) -> list[Tensor]:
    return [torch.tensor(np.load(folder / name, mmap_mode="r")[client]) for name in ("x.npy", "y.npy")]


class Cnn(nn.Sequential):
    def __init__(self) -> None:
        first = nn.Conv2d(1, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
        second = nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
        super().__init__(*first, *second, nn.Flatten(), nn.Linear(3136, 128), nn.ReLU(), nn.Linear(128, 10))
        self.to(memory_format=torch.channels_last)

    def loss(self, inputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(self(inputs), labels)

    def metrics(self, inputs: Tensor, labels: Tensor) -> dict[str, Any]:
        from pfl.metrics import Weighted

        with torch.no_grad():
            return {"loss": Weighted(self.loss(inputs, labels).item(), 1)}


def flower(folder: Path, ends: list[float]) -> None:
    """Two actors with a core each."""
    from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import ServerApp
    from flwr.serverapp.strategy import FedAvg
    from flwr.simulation import run_simulation

    def train(message: Any, context: Any) -> Any:
        torch.set_num_threads(1)
        model = Cnn()
        model.load_state_dict(message.content["arrays"].to_torch_state_dict())
        optimizer = torch.optim.SGD(model.parameters(), RATE)
        inputs, labels = samples_of(folder, context.node_config["partition-id"])
        for rows in torch.randperm(SAMPLES).split(BATCH):
            optimizer.zero_grad()
            model.loss(inputs[rows], labels[rows]).backward()
            optimizer.step()
        reply = {"arrays": ArrayRecord(model.state_dict()), "metrics": MetricRecord({"num-examples": SAMPLES})}
        return Message(RecordDict(reply), reply_to=message)

    def serve(grid: Any, _: object) -> None:
        strategy = FedAvg(fraction_train=CHOSEN / CLIENTS, fraction_evaluate=0, min_available_nodes=CLIENTS)
        strategy.start(grid, ArrayRecord(Cnn().state_dict()), ROUNDS, evaluate_fn=lambda *_: ends.append(time.time()))

    client, server = ClientApp(), ServerApp()
    client.train()(train)
    server.main()(serve)
    resources = {"client_resources": {"num_cpus": 1, "num_gpus": 0}, "init_args": {"num_cpus": 2}}
    run_simulation(server, client, CLIENTS, backend_config=resources)


def pfl(folder: Path, ends: list[float]) -> None:
    """One process with two threads, or under torchrun two with one each."""
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    class Clock(TrainingProcessCallback):
        def after_central_iteration(self, *_: object, **__: object) -> tuple[bool, Any]:
            ends.append(time.time())
            return False, Metrics()

    np.random.seed(1)  # pfl's processes must draw the same clients
    model = Cnn()
    data = FederatedDataset(
        lambda client: Dataset(samples_of(folder, client)), get_user_sampler("random", list(range(CLIENTS)))
    )
    FederatedAveraging().run(
        NNAlgorithmParams(ROUNDS, evaluation_frequency=10 * ROUNDS, train_cohort_size=CHOSEN, val_cohort_size=0),
        SimulatedBackend(data, data),
        PyTorchModel(model, torch.optim.SGD, torch.optim.SGD(model.parameters(), 1.0)),
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=RATE, local_batch_size=BATCH),
        NNEvalHyperParams(local_batch_size=None),
        [Clock()],
        send_metrics_to_platform=False,
    )


if __name__ == "__main__":
    times: list[float] = []
    {"flower": flower, "pfl": pfl}[sys.argv[1]](Path(sys.argv[2]), times)
    print("\nends", json.dumps(times), flush=True)
    # Gloo may abort while the interpreter tears it down.
    if sys.argv[1] == "pfl":
        os._exit(0)
