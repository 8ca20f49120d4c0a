"""Losses, optimizers, schedulers and teachers."""

import copy
import dataclasses
import functools

import torch
from fitting import BATCH, SAMPLES, STEPS, Around, FitTest, losses_of, points, pytorchs_losses
from torch import nn, optim
from torch.nn import functional as F
from torch.optim import lr_scheduler

import baton


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(6, 3), nn.Linear(2, 3)

    def forward(self, x, extra, scale=2):
        hidden = self.left(x) + self.right(extra)
        return {"classes": hidden * scale, "parts": (hidden.sum(1), hidden.t()), "note": "text"}


class Losses(FitTest):
    def test_pytorchs_own(self):
        x, classes = points()
        shares, some_ignored = torch.rand(SAMPLES, 3), classes.index_fill(0, torch.arange(0, SAMPLES, 3), -100)
        for loss, target in [
            (
                nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]), ignore_index=2),
                classes.index_fill(0, torch.arange(0, SAMPLES, 4), 0),
            ),
            (nn.CrossEntropyLoss(label_smoothing=0.1), classes),
            (functools.partial(F.cross_entropy, reduction="sum"), classes),
            (F.cross_entropy, shares.softmax(1)),
            (nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]), label_smoothing=0.2), shares.softmax(1)),
            (
                functools.partial(F.cross_entropy, weight=torch.tensor([1.0, 2.0, 3.0]), label_smoothing=0.2),
                some_ignored,
            ),
            (nn.CrossEntropyLoss(torch.tensor([1.0, 2.0, 3.0]), label_smoothing=0.2), some_ignored),
            (F.binary_cross_entropy_with_logits, shares),
            (nn.BCEWithLogitsLoss(pos_weight=torch.tensor([1.0, 2.0, 3.0])), shares),
            (F.mse_loss, shares.index_fill(1, torch.tensor(0), -100)),
            (nn.SmoothL1Loss(beta=0.5), shares),
        ]:
            with self.subTest(loss=loss):
                self.assert_follows(Around(nn.Tanh()), (x, target), loss)

    def test_sigmoids_that_saturate(self):
        x, shares = points()[0], (torch.rand(SAMPLES, 3) > 0.5).float()
        # The comparison does not take these samples.
        x[6], x[13] = 400 * x[6], 60 * x[13]
        for last, loss in [
            (nn.Identity(), nn.BCEWithLogitsLoss(pos_weight=torch.tensor([1.0, 2.0, 3.0]))),
            (nn.Identity(), lambda y, target: -F.logsigmoid(y * (2 * target - 1)).mean()),
            (nn.Sigmoid(), nn.BCELoss()),
        ]:
            with self.subTest(loss=loss):
                self.assert_follows(
                    nn.Sequential(Around(nn.Identity()), last),
                    (x, shares),
                    loss,
                    optimizer=lambda net: optim.SGD(net.parameters(), 1e-5),
                    tolerance=1e-3,
                )

    def test_likelihoods(self):
        for loss in [
            lambda y, target: F.gaussian_nll_loss(y[:, 0], target, y[:, 1].exp(), full=True),
            lambda y, target: -torch.distributions.Normal(y[:, 0], y[:, 1].exp()).log_prob(target).mean(),
        ]:
            self.assert_follows(Around(nn.Tanh()), (points()[0], torch.randn(SAMPLES)), loss)

    def test_a_head_that_only_a_stated_term_reads(self):
        @dataclasses.dataclass
        class Heads:
            logits: torch.Tensor
            aux: torch.Tensor

        class Two(Around):
            def forward(self, x):
                return Heads(super().forward(x), self.aux(x))

        def compute(net, batch):
            return sum(F.cross_entropy(scores, batch[1]) for scores in vars(net(batch[0])).values())

        model = Two(nn.Tanh())
        model.aux = nn.Linear(6, 3)
        terms = ["cross_entropy", {"type": "cross_entropy", "name": "aux", "prediction": "net.aux"}]
        self.assert_follows(model, points(), terms, compute=compute)
        self.assert_follows(model, points(), lambda heads, y: F.cross_entropy(heads.aux, y))

    def test_a_softmax_is_applied_twice_if_pytorch_does_so(self):
        self.assert_follows(nn.Sequential(Around(nn.Tanh()), nn.Softmax(1)), points(), F.cross_entropy)

    def test_dicts_tuples_and_keywords(self):
        def loss(output, target):
            total, turned = output["parts"]
            return (
                F.cross_entropy(output["classes"], target["kind"]) + F.l1_loss(total, target["size"]) + turned[0].mean()
            )

        x, kinds = points()
        extra, target = torch.randn(SAMPLES, 2), {"kind": kinds, "size": torch.randn(SAMPLES)}
        by_name = {"extra": extra, "x": x}
        run = self.assert_follows(
            model := TwoHeads(), (by_name, target), loss, compute=lambda net, batch: loss(net(**batch[0]), batch[1])
        )
        torch.testing.assert_close(torch.tensor(run.predict(by_name)["classes"]), model(x, extra)["classes"])
        self.assert_follows(TwoHeads(), (x, extra, target), loss)

    def test_micro_batches_keep_a_mean(self):
        x, classes = points()
        classes[::3] = -100
        self.assert_follows(Around(nn.Tanh()), (x, classes), F.cross_entropy, micro_batches=3)
        self.assert_follows(Around(nn.Tanh()), (x, x[:, :3]), F.mse_loss, micro_batches=3)

    def test_a_term_of_an_experiment(self):
        run = self.fit(
            Around(nn.Tanh()),
            points(),
            loss={"type": "focal", "gamma": 1},
            optimizer={"type": "adam", "lr": 0.05},
            epochs=20,
            scheduler="cosine",
        )
        self.assertLess(sum(losses_of(run)[-STEPS:]), sum(losses_of(run)[:STEPS]))


def grouped(model):
    biases = [parameter for name, parameter in model.named_parameters() if name.endswith("bias")]
    groups = [
        {"params": [model.first.weight]},
        {"params": biases, "weight_decay": 0},
        {"params": [model.last.weight], "lr": 0.1},
    ]
    return optim.AdamW(groups, lr=0.01, betas=(0.8, 0.9), weight_decay=0.5)


class Optimizers(FitTest):
    def test_each_kind_with_its_settings(self):
        for make in [
            lambda model: optim.SGD(model.parameters(), 0.1, momentum=0.9, nesterov=True),
            lambda model: optim.SGD(model.parameters(), 0.1, momentum=0.5, dampening=0.3),
            lambda model: optim.Adam(model.parameters(), 0.01, eps=1e-3, weight_decay=0.1),
            lambda model: optim.Adam(model.parameters(), 0.01, weight_decay=0.5, decoupled_weight_decay=True),
            grouped,
        ]:
            self.assert_follows(Around(nn.Tanh()), points(), F.cross_entropy, optimizer=make)

    def test_schedulers(self):
        def warm_then_cosine(optimizer):
            parts = [
                lr_scheduler.LinearLR(optimizer, 0.1, total_iters=3),
                lr_scheduler.CosineAnnealingLR(optimizer, 7, 0.005),
            ]
            return lr_scheduler.SequentialLR(optimizer, parts, [3])

        for make in [
            lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: step / 10),
            lambda optimizer: lr_scheduler.OneCycleLR(optimizer, [0.1, 0.2, 0.05], 10, cycle_momentum=False),
            warm_then_cosine,
        ]:
            model, data = Around(nn.Tanh()), points()
            twin = copy.deepcopy(model)
            theirs, ours = grouped(twin), grouped(model)
            wanted = pytorchs_losses(
                twin, data, lambda net, batch: F.cross_entropy(net(batch[0]), batch[1]), theirs, make(theirs), 10
            )
            scheduler = make(ours)
            run = self.fit(model, data, loss=F.cross_entropy, optimizer=ours, scheduler=scheduler, epochs=2, devices=2)
            torch.testing.assert_close(losses_of(run), wanted, rtol=1e-4, atol=0)
            torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=1e-3, atol=1e-5)
            self.assertEqual(scheduler.last_epoch, 0)

    def test_a_scheduler_that_counts_epochs(self):
        def rates(**keywords):
            model = Around(nn.Tanh())
            scheduler = lr_scheduler.StepLR(optim.SGD(model.parameters(), 0.5), 1, 0.5)
            run = self.fit(
                model, points(), loss=F.cross_entropy, optimizer=None, scheduler=scheduler, epochs=2, **keywords
            )
            return [line["lr"] for line in run.metrics]

        self.assertEqual(rates(scheduler_every="epoch"), [0.5] * STEPS + [0.25] * STEPS)
        with self.assertWarnsRegex(baton.Warning, "StepLR steps after each batch"):
            self.assertEqual(rates()[:3], [0.5, 0.25, 0.125])

    def test_clipping(self):
        def make(net):
            optimizer = optim.SGD(net.parameters(), 1)
            if net is not model:
                optimizer.register_step_pre_hook(lambda *_: nn.utils.clip_grad_norm_(net.parameters(), 0.1) and None)
            return optimizer

        model = Around(nn.Tanh())
        self.assert_follows(model, points(), F.cross_entropy, optimizer=make, clip_norm=0.1)

    def test_a_rate_that_dies_early_and_a_second_call_are_warned_of(self):
        model, data = Around(nn.Tanh()), points()
        optimizer = optim.Adam(model.parameters())
        scheduler = lr_scheduler.LambdaLR(optimizer, lambda epoch: 0.5**epoch)
        with self.assertWarnsRegex(baton.Warning, "scheduler_every='epoch'"):
            self.fit(model, data, loss=F.cross_entropy, optimizer=optimizer, scheduler=scheduler, epochs=6)
        with self.assertWarnsRegex(baton.Warning, "start afresh"):
            self.fit(model, data, loss=F.cross_entropy, optimizer=optimizer)


class Teachers(FitTest):
    def setUp(self):
        super().setUp()
        self.teacher = Around(nn.Sequential(nn.BatchNorm1d(32), nn.Dropout(0.5), nn.ReLU()), 32)
        self.teacher.middle[0].running_mean.normal_()
        self.still = copy.deepcopy(self.teacher).eval().requires_grad_(False)

    def kd(self, student, x):
        ours, theirs = (F.log_softmax(net(x) / 2, 1) for net in (student, self.still))
        return 4 * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)

    def test_labels_and_soft_targets(self):
        def compute(net, batch):
            return F.cross_entropy(net(batch[0]), batch[1]) + 0.5 * self.kd(net, batch[0])

        keywords = {"teacher": self.teacher, "distill": {"temperature": 2, "weight": 0.5}}
        self.assert_follows(Around(nn.Tanh()), points(), F.cross_entropy, compute=compute, **keywords)
        self.assertTrue(self.teacher.training)
        torch.testing.assert_close(self.teacher.state_dict(), self.still.state_dict(), rtol=0, atol=0)

    def test_few_labels(self):
        x, y = points()
        y[torch.arange(SAMPLES) != 2] = -100
        self.assertEqual(
            self.fit(Around(nn.Tanh()), (x, y), loss=F.cross_entropy, teacher=self.teacher).status, "finished"
        )

    def test_without_labels(self):
        self.assert_follows(
            Around(nn.Tanh()), points()[0], compute=self.kd, teacher=self.teacher, distill={"temperature": 2}
        )

    def test_a_function_of_both_outputs(self):
        def distill(ours, theirs):
            return 1 - F.cosine_similarity(ours, theirs)

        placement = [{"device": "phone"}, {"device": "server", "model": "teacher"}]
        keywords = {"teacher": self.teacher, "distill": distill, "devices": ["phone", "server"], "placement": placement}
        self.assert_follows(
            Around(nn.Tanh()), points()[0], compute=lambda net, x: distill(net(x), self.still(x)).mean(), **keywords
        )


class Clients(FitTest):
    def test_data_parallel_clients_follow_pytorch(self):
        model, data = Around(nn.Tanh()), points()
        twin = copy.deepcopy(model)
        wanted = pytorchs_losses(
            twin, data, lambda net, batch: F.cross_entropy(net(batch[0]), batch[1]), optim.SGD(twin.parameters(), 0.1)
        )
        keywords = {"devices": 2, "clients": {"scheme": "data_parallel"}, "batch_size": BATCH // 2}
        run = self.fit(model, data, loss=F.cross_entropy, optimizer=optim.SGD(model.parameters(), 0.1), **keywords)
        torch.testing.assert_close(losses_of(run), wanted, rtol=1e-4, atol=0)
        torch.testing.assert_close(model.state_dict(), twin.state_dict())

    def test_federated_averaging_comes_back_into_the_model(self):
        model, data = Around(nn.BatchNorm1d(6)), points()
        keywords = {"devices": {"site": {"count": 2}}, "clients": {"scheme": "fedavg"}, "batch_size": 5, "test": data}
        run = self.fit(model, data, loss=F.cross_entropy, epochs=3, **keywords)
        loss = F.cross_entropy(model.eval()(data[0]), data[1]).item()
        self.assertAlmostEqual(run.summary["models"]["net"]["loss"], loss, places=5)
