"""Arrays, DataFrames and Datasets; and stopping and resuming with each."""

import copy
import os
import random
import signal
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from fitting import SAMPLES, Around, FitTest, losses_of, points, sgd
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray
from torch import nn
from torch.nn import functional as F

import baton


class Listed(torch.utils.data.Dataset):
    def __init__(self, make, count=SAMPLES):
        self.make, self.count, self.asked = make, count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        self.asked.append(index)
        return self.make(index)


def augmented(index):
    noise = torch.randn(6) + np.random.rand() + random.random()
    return noise.float() + index % 3, index % 3


class Kinds(FitTest):
    def assert_same_run(self, data, other, **keywords):
        model = Around(nn.Tanh())
        twin = copy.deepcopy(model)
        wanted = self.fit(twin, data, loss=F.cross_entropy, shuffle=True)
        run = self.fit(model, other, loss=F.cross_entropy, shuffle=True, **keywords)
        self.assertEqual(losses_of(run), losses_of(wanted))
        torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)
        return run, model

    def test_all_kinds_of_data_give_the_same_bits(self):
        x, y = points()
        self.assert_same_run((x, y), (x.double().numpy(), y.int().numpy()))
        self.assert_same_run((x, y), torch.utils.data.TensorDataset(x, y), devices=2)
        self.assert_same_run((x, y), Listed(lambda index: (x[index], int(y[index]))), devices=2)
        self.assert_same_run((x, y), list(zip(x, y, strict=True)))
        self.assert_same_run((x, y), Listed(lambda index: {"x": x[index].tolist(), "kind": y[index]}), label="kind")

    def test_a_dataframe_keeps_its_columns_and_classes(self):
        x, y = points()
        table = pd.DataFrame(x.numpy(), columns=list("abcdef")).assign(kind=[["ant", "bee", "cat"][i] for i in y])
        run, model = self.assert_same_run((x, y), table, label="kind", test=table[::-1])
        shuffled = table[list("fedcba")]
        torch.testing.assert_close(torch.tensor(baton.open(run.folder).predict(shuffled)), model(x))
        self.assertEqual([one["name"] for one in run.evaluate()["classes"]], ["ant", "bee", "cat"])
        self.assert_same_run((x, y), (table[list("abcdef")], table["kind"]))

    def test_a_column_takes_the_shape_of_one_output(self):
        x, y = points(classes=2)
        table = pd.DataFrame(x.numpy()).assign(y=y.numpy())
        for loss in (F.mse_loss, nn.BCEWithLogitsLoss()):
            model = nn.Linear(6, 1)
            wanted = loss(model(x[:4]), y[:4, None].float()).item()
            self.assertAlmostEqual(losses_of(self.fit(model, table, loss=loss))[0], wanted, places=5)

    def test_a_dataset_is_scored_by_its_own_run(self):
        data = Listed(lambda index: {"image": augmented(index)[0], "label": index % 3})
        run = self.fit(Around(nn.Tanh()), data, loss=F.cross_entropy, test=data)
        self.assertAlmostEqual(run.evaluate()["loss"], run.summary["models"]["net"]["loss"], places=6)

    def test_bytes_reach_the_model_as_they_are(self):
        class Scaling(Around):
            def forward(self, x):
                return super().forward(x.flatten(1).float() / 255)

        model, data = Scaling(nn.Tanh()), (torch.randint(256, (SAMPLES, 2, 3), dtype=torch.uint8), points()[1])
        run = self.assert_follows(model, data, F.cross_entropy)
        torch.testing.assert_close(torch.tensor(run.predict(data[0])), model(data[0]))

    def test_a_model_in_bfloat16_stays_so(self):
        model = Around(nn.Tanh()).bfloat16()
        before = model.first.weight.clone()
        self.fit(model, points(), loss=F.cross_entropy, optimizer=torch.optim.SGD(model.parameters(), 0.5))
        self.assertEqual(model.first.weight.dtype, torch.bfloat16)
        self.assertFalse(torch.equal(model.first.weight, before))

    def test_a_dataset_is_streamed(self):
        # Four terabytes, if it were read.
        data = Listed(lambda index: (torch.full((50_000,), index % 3.0), index % 3), 20_000_000)
        run = self.fit(nn.Linear(50_000, 3), data, loss=F.cross_entropy, steps=3)
        self.assertEqual(run.summary["steps"], 3)
        self.assertLess(len(data.asked), 200)

    def test_random_transforms_follow_from_the_seed_and_leave_the_generators_alone(self):
        def train(seed):
            model = copy.deepcopy(start)
            return losses_of(
                self.fit(
                    model,
                    Listed(augmented),
                    loss=F.cross_entropy,
                    optimizer={"type": "sgd", "lr": 0},
                    epochs=2,
                    seed=seed,
                )
            )

        start = Around(nn.Tanh())
        state = torch.get_rng_state()
        first = train(1)
        self.assertTrue(torch.equal(torch.get_rng_state(), state))
        torch.manual_seed(5)
        self.assertEqual(train(1), first)
        self.assertNotEqual(train(2), first)
        self.assertNotEqual(first[:5], first[5:])

    def test_a_generator_that_only_a_late_sample_uses_is_seeded_too(self):
        def train(**keywords):
            data = Listed(lambda index: (torch.rand(6) if index == 13 else torch.full((6,), index / 20), index % 3))
            return losses_of(self.fit(copy.deepcopy(start), data, loss=F.cross_entropy, **keywords))

        start, still = Around(nn.Tanh()), {"optimizer": {"type": "sgd", "lr": 0}, "epochs": 2}
        losses = train(**still)
        self.assertEqual([one == other for one, other in zip(losses[:5], losses[5:], strict=True)].count(False), 1)
        self.assertAlmostEqual(sum(train(**still, batch_size=1)) / 4, sum(losses), places=4)

    def test_a_sample_that_puts_pytorchs_generator_back_is_seeded_too(self):
        def forked(_):
            with torch.random.fork_rng(devices=[]):
                return torch.rand(6), 0

        run = self.fit(Around(nn.Tanh()), Listed(forked), loss=F.cross_entropy, optimizer={"type": "sgd", "lr": 0})
        self.assertEqual(len(set(losses_of(run))), len(losses_of(run)))

    def test_a_dataset_may_fill_one_buffer_again_and_again(self):
        (x, y), buffer = points(), torch.empty(6)
        self.assert_same_run((x, y), Listed(lambda index: (buffer.copy_(x[index]), y[index])))


class BadSamples(FitTest):
    def assert_fails(self, make, pattern):
        data = Listed(lambda index: make(index) if index == 999 else augmented(index), 1000)
        with self.assertRaisesRegex(baton.Error, pattern) as caught:
            self.fit(Around(nn.Tanh()), data, loss=F.cross_entropy, batch_size=100)
        self.assertEqual(caught.exception.code, "data")

    def test_each_is_named(self):
        self.assert_fails(lambda _: 1 / 0, "sample 999 of the data cannot be loaded: ZeroDivisionError")
        self.assert_fails(lambda _: (torch.zeros(7), 0), r"float32 \[7\] in sample 999 of the data, but float32 \[6\]")
        self.assert_fails(lambda _: (torch.zeros(6), 3), "has the label 3 in sample 999")
        self.assert_fails(lambda _: (torch.zeros(6), 0.5), r"'label' is float32 \[\] in sample 999")
        self.assert_fails(lambda _: (torch.zeros(6), "cat"), "in sample 999 of the data is a str")

    def test_a_label_outside_the_classes_of_a_users_loss(self):
        x, y = points()
        y[-1] = 3
        with self.assertRaises(baton.Error):
            self.fit(Around(nn.Tanh()), (x, y), loss=lambda logits, labels: 2 * F.cross_entropy(logits, labels))


def interrupt_at(step):
    return lambda event: event["event"] == "step" and event["step"] == step and os.kill(os.getpid(), signal.SIGINT)


def stop_at(step):
    def callback(event):
        if event["event"] == "step" and event["step"] == step:
            raise baton.Stop

    return callback


class Resuming(FitTest):
    def setUp(self):
        super().setUp()
        self.start = Around(nn.Sequential(nn.BatchNorm1d(6), nn.Dropout(0.2)))

    def train(self, data, model=None, **keywords):
        model = model or copy.deepcopy(self.start)
        optimizer = sgd(model)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 2000)
        usual = {
            "loss": F.cross_entropy,
            "optimizer": optimizer,
            "scheduler": scheduler,
            "steps": 2000,
            "shuffle": True,
        }
        return self.fit(model, data, **usual | keywords), model

    def test_ctrl_c_leaves_a_checkpoint_that_the_command_line_resumes(self):
        data = points()
        whole, _ = self.train(data)
        with self.assertRaises(KeyboardInterrupt):
            self.train(data, out="run", devices=2, callbacks=interrupt_at(5))
        run = baton.open("run")
        self.assertEqual(run.status, "interrupted")
        for event in run.events:
            self.assertFalse(event["event"] == "joined" and Path(f"/proc/{event['pid']}").exists())
        program = Path(baton.__file__).parent / "bin/baton"
        subprocess.run([program, "run", "run/experiment.yaml", "--resume"], check=True, capture_output=True)
        np.testing.assert_equal(run.weights(), whole.weights())

    def test_a_dataset_resumes_through_fit(self):
        _, wanted = self.train(Listed(augmented))
        run, model = self.train(Listed(augmented), out="run", callbacks=stop_at(5))
        self.assertEqual(run.status, "interrupted")
        with self.assertWarnsRegex(baton.Warning, "has not finished"):
            np.testing.assert_equal(model.first.weight.detach().numpy(), run.weights()["first.weight"])
        with self.assertRaisesRegex(baton.Error, r"come from a program(.|\n)*resume=True"):
            baton.run("run/experiment.yaml", resume=True, progress=False)
        self.train(Listed(augmented), model, out="run", resume=True, devices=2)
        torch.testing.assert_close(model.state_dict(), wanted.state_dict(), rtol=0, atol=0)

    def test_a_finished_run_fills_a_new_model_and_can_be_made_longer(self):
        data = points()
        _, short = self.train(data, out="run", steps=10)
        _, again = self.train(data, Around(copy.deepcopy(self.start.middle)), out="run", steps=10, resume=True)
        torch.testing.assert_close(again.first.weight, short.first.weight, rtol=0, atol=0)
        _, longer = self.train(data, out="run", steps=20, resume=True)
        torch.testing.assert_close(longer.first.weight, self.train(data, steps=20)[1].first.weight, rtol=0, atol=0)

    def test_what_has_changed_is_refused(self):
        data = points()
        self.train(data, out="run", steps=5)
        self.train(Listed(augmented), out="streamed", steps=5)
        for pattern, other, keywords in [
            ("already holds a run", data, {"resume": False}),
            ("the data has changed", points(), {}),
            ("the model has changed", data, {"model": Around(nn.Tanh())}),
            ("the loss or the teacher has changed", data, {"loss": lambda y, t: 2 * F.cross_entropy(y, t)}),
            ("batch_size is 5, but was 4", data, {"batch_size": 5}),
            (
                "content of data.train.input has changed",
                Listed(lambda index: augmented(index + 1)),
                {"out": "streamed"},
            ),
        ]:
            with self.subTest(pattern), self.assertRaisesRegex(baton.Error, pattern):
                self.train(other, **{"out": "run", "steps": 10, "resume": True} | keywords)
        self.assertEqual(self.train(data, out="run", steps=10, resume=True)[0].summary["steps"], 10)

    def test_a_killed_agent_changes_no_bit(self):
        _, wanted = self.train(Listed(augmented), steps=60)
        faults = {"faults": [{"at_step": 20, "kill": "device-1"}]}
        run, model = self.train(Listed(augmented), steps=60, devices=2, set=faults)
        self.assertEqual(run.summary["recoveries"], 1)
        torch.testing.assert_close(model.state_dict(), wanted.state_dict(), rtol=0, atol=0)

    def test_two_in_the_background(self):
        _, wanted = self.train(Listed(augmented), steps=200)
        started = [self.train(Listed(augmented), steps=200, background=True) for _ in range(2)]
        for run, model in started:
            self.assertTrue(run.wait())
            torch.testing.assert_close(model.state_dict(), wanted.state_dict(), rtol=0, atol=0)


class Watching(FitTest):
    def test_tensorboard_gets_each_step_and_evaluation(self):
        data = points()
        run = self.fit(Around(nn.Tanh()), data, loss=F.cross_entropy, test=data, tensorboard=True)
        written = EventAccumulator(str(run.folder / "tensorboard"), {"tensors": 0}).Reload()

        def values(tag):
            return [(event.step, make_ndarray(event.tensor_proto).item()) for event in written.Tensors(tag)]

        np.testing.assert_allclose(values("train/loss"), list(enumerate(losses_of(run), 1)), rtol=1e-6)
        np.testing.assert_allclose(values("test/accuracy"), [(5, run.summary["models"]["net"]["accuracy"])], rtol=1e-6)
