"""What cannot be trained as PyTorch would is refused by name, in a few lines."""

import random

import pandas as pd
import torch
from fitting import SAMPLES, Around, FitTest, points
from torch import nn, optim
from torch.nn import functional as F
from torch.optim import lr_scheduler

import baton


class Doing(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Reversal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return x.clone()

    @staticmethod
    def backward(_, gradient):
        return -gradient


class Unexportable(FitTest):
    def assert_names(self, function, *words):
        self.assert_refuses(
            "unsupported", ["'middle' (Doing)", *words], Around(Doing(function)), points(), loss=F.cross_entropy
        )

    def test_a_branch_on_values(self):
        self.assert_names(lambda x: x if x.sum() > 0 else -x, "x.sum() > 0", "torch.where")

    def test_a_shape_from_values(self):
        self.assert_names(lambda x: x + x[x > 0].mean(), "aten.index", "depends on the values")

    def test_an_operator_that_onnx_lacks(self):
        self.assert_names(lambda x: torch.special.bessel_j0(x), "bessel_j0")

    def test_an_operator_that_baton_lacks(self):
        model = Around(Doing(lambda x: x * torch.linalg.det(x[:, :4].unflatten(1, (2, 2)))[:, None]))
        self.assert_refuses("unsupported", ["operator Det", "middle/Det"], model, points(), loss=F.cross_entropy)

    def test_random_numbers_of_another_distribution(self):
        self.assert_names(lambda x: x + torch.poisson(torch.ones_like(x)), "aten.poisson")

    def test_numpy_in_the_forward_pass(self):
        self.assert_names(lambda x: x + torch.from_numpy(x.detach().numpy()), ".numpy()")

    def test_pythons_random_numbers(self):
        model = Around(Doing(lambda x: x * (random.random() > 1e-9)))
        self.assert_refuses("unsupported", ["draws from `random`"], model, points(), loss=F.cross_entropy)

    def test_a_random_mask_that_selects(self):
        model = Around(Doing(lambda x: x.masked_fill(torch.rand_like(x) < 0.2, 0)))
        self.assert_refuses("unsupported", ["random mask", "masked_fill"], model, points(), loss=F.cross_entropy)

    def test_control_flow_of_the_converter(self):
        model, data = (
            nn.Sequential(nn.EmbeddingBag(10, 3, padding_idx=0)),
            (torch.randint(10, (SAMPLES, 4)), points()[1]),
        )
        self.assert_refuses("unsupported", ["the module '0'", "embedding_bag"], model, data, loss=F.cross_entropy)

    def test_a_lazy_module(self):
        with self.assertRaisesRegex(baton.Error, "call the model once"):
            self.fit(nn.LazyLinear(3), points(), loss=F.cross_entropy)

    def test_a_random_branch_that_does_more_than_skip_a_layer(self):
        for function in (
            lambda model, x: -x if torch.rand([]) < 0.5 else model.last(x).repeat(1, 2),
            lambda model, x: -x if torch.rand([]) < 0.5 else model.first(x),
            lambda _, x: x * (torch.rand([]) < 0.5),
            lambda _, x: x + torch.randn_like(x) if torch.rand([]) < 0.5 else x,
            lambda model, x: model.first(x if torch.rand([]) < 0.5 else x + torch.randn_like(x)),
        ):
            self.assert_refuses("unsupported", ["torch.rand([])"], Around(function), points(), loss=F.cross_entropy)

    def test_a_parameter_that_the_forward_pass_changes(self):
        model = nn.Sequential(nn.Embedding(5, 3, max_norm=100), nn.Flatten())
        data = torch.randint(5, (SAMPLES, 1)), points()[1]
        self.assert_refuses("unsupported", ["'0.weight'", "max_norm"], model, data, loss=F.cross_entropy)

    def test_a_loss_that_reads_the_parameters(self):
        model = Around(nn.Tanh())
        self.assert_refuses(
            "unsupported",
            ["`loss` reads parameters"],
            model,
            points(),
            loss=lambda y, t: F.cross_entropy(y, t) + 1e-9 * model.last.weight.sum(),
        )


class Differences(FitTest):
    def test_a_gradient_names_the_first_layer_of_the_backward_pass(self):
        model = nn.Sequential(nn.Linear(6, 6), Around(Doing(Reversal.apply)))
        words = ["the module '1.first' (Linear)", "the gradient of '1.first.", "200.0%"]
        self.assert_refuses("unsupported", words, model, points(), loss=F.cross_entropy)

    def test_a_gradient_that_is_one_percent_off(self):
        model = Around(nn.Tanh())
        model.first.weight.register_hook(lambda gradient: 1.01 * gradient)
        self.assert_refuses("unsupported", ["'first.weight' is off by 1.0%"], model, points(), loss=F.cross_entropy)

    def test_an_output_names_the_first_layer(self):
        model = Around(nn.Sequential(nn.Tanh(), Doing(lambda x: x + torch.compiler.is_exporting()), nn.Tanh()))
        self.assert_refuses(
            "unsupported", ["output of the module 'middle.1' (Doing)"], model, points(), loss=F.cross_entropy
        )

    def test_a_loss(self):
        def loss(logits, labels):
            return F.cross_entropy(logits, labels) + torch.compiler.is_exporting()

        self.assert_refuses(
            "unsupported", ["differs from PyTorch's in the loss"], Around(nn.Tanh()), points(), loss=loss
        )

    def test_a_way_that_depends_on_the_size_of_the_batch(self):
        for size, function in [
            (19, lambda x: x - x.mean(0) if x.shape[0] > 4 else x),
            (1, lambda x: 5 * x if x.shape[0] > 1 else x),
            (19, lambda x: torch.cat([part.softmax(0) for part in x.split(8)])),
        ]:
            words = [f"a batch of {size},"]
            self.assert_refuses(
                "unsupported", words, Around(Doing(function)), points(), loss=F.cross_entropy, batch_size=19
            )

    def test_what_one_step_cannot_show_is_warned_of(self):
        def counting(net, x):
            net.calls += 1
            return x

        hidden, hooked, counter = Around(Doing(Reversal.apply)), Around(nn.Tanh()), Around(counting)
        nn.init.zeros_(hidden.last.weight)
        hooked.first.weight.register_hook(lambda gradient: gradient.clamp(-5, 5))
        counter.calls = 0
        for model, words in [
            (hidden, "backward.. of Reversal"),
            (hooked, "'first.weight'"),
            (counter, "model.calls changes"),
        ]:
            with self.assertWarnsRegex(baton.Warning, words):
                self.fit(model, points(), loss=F.cross_entropy)
        self.assertEqual(counter.calls, 0)

    def test_a_teacher(self):
        teacher = Around(Doing(lambda x: x + torch.compiler.is_exporting()))
        self.assert_refuses(
            "unsupported", ["teacher's output", "'middle'"], Around(nn.Tanh()), points()[0], teacher=teacher
        )

    def test_another_function_in_evaluation(self):
        model, data = Around(lambda net, x: x * (2 if net.training else 1)), points()
        self.assert_refuses("unsupported", ["in evaluation"], model, data, loss=F.cross_entropy, test=data)
        with self.assertWarnsRegex(baton.Warning, "in evaluation"):
            self.assert_follows(model, data, F.cross_entropy)


class Arguments(FitTest):
    def setUp(self):
        super().setUp()
        self.model = Around(nn.Tanh())

    def refuses(self, code, words, data=None, **keywords):
        self.assert_refuses(
            code, words, self.model, points() if data is None else data, **{"loss": F.cross_entropy} | keywords
        )

    def test_optimizers(self):
        parameters = list(self.model.parameters())
        self.refuses("unsupported", ["RMSprop"], optimizer=optim.RMSprop(parameters))
        self.refuses("unsupported", ["amsgrad"], optimizer=optim.Adam(parameters, amsgrad=True))
        groups = [{"params": parameters[:1], "momentum": 0.9}, {"params": parameters[1:]}]
        self.refuses("unsupported", ["momentum"], optimizer=optim.SGD(groups, 0.1))
        self.refuses("usage", ["not the model's"], optimizer=optim.SGD(Around(nn.Tanh()).parameters(), 0.1))

    def test_schedulers(self):
        def new():
            return optim.SGD(self.model.parameters(), 0.1, momentum=0.9)

        self.refuses(
            "unsupported", ["ReduceLROnPlateau"], optimizer=None, scheduler=lr_scheduler.ReduceLROnPlateau(new())
        )
        self.refuses(
            "unsupported",
            ["OneCycleLR", "cycle_momentum"],
            optimizer=None,
            scheduler=lr_scheduler.OneCycleLR(new(), 1, 9),
        )
        self.refuses("usage", ["is not one of"], scheduler=lr_scheduler.StepLR(new(), 9))

    def test_data(self):
        x, y = points()
        self.refuses("data", ["'input': 20", "'label': 19"], (x, y[1:]))
        self.refuses("data", ["'first' (Linear)", "shapes cannot be multiplied"], (x[:, :5], y))
        self.refuses("usage", ["DataLoader"], torch.utils.data.DataLoader(x))
        self.refuses("data", ["which column"], pd.DataFrame({"a": [1.0]}))
        self.refuses("data", ["['a']", "numbers"], pd.DataFrame({"a": ["x"], "label": [0]}))
        self.refuses("data", ["['a']", "missing"], pd.DataFrame({"a": [None, 1.0], "label": [0, 1]}))
        self.refuses("usage", ["forward(x)", "must return its loss"], loss=None)

    def test_a_sum_over_micro_batches(self):
        self.refuses("usage", ["a sum over the samples"], loss=nn.CrossEntropyLoss(reduction="sum"), micro_batches=2)
        self.refuses("usage", ["a sum"], loss=nn.CrossEntropyLoss(reduction="sum"), set={"train.micro_batches": 2})

    def test_keys_of_the_experiment(self):
        self.refuses(
            "placement", ["'midle'"], devices=["a", "b"], placement=[{"device": "a", "until": "midle"}, {"device": "b"}]
        )
        self.refuses("value", ["batch_size"], batch_size=0)
        self.refuses("usage", ["lora"], set={"models.net.lora": {}})
