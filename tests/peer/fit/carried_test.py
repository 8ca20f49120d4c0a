"""What an export to ONNX loses, and `fit` carries over."""

import copy

import numpy as np
import onnxruntime
import timm
import torch
import torchvision
import transformers
from fitting import SAMPLES, Around, FitTest, losses_of, points
from torch import nn
from torch.nn import functional as F

import baton


def as_sequence(layer):
    """The six features as three steps of two."""
    return nn.Sequential(nn.Unflatten(1, (3, 2)), layer, nn.Flatten())


class Averaging(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(6))
        self.register_buffer("seen", torch.zeros(6), persistent=False)
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("scale", torch.rand(6))

    def forward(self, x):
        y = (x - self.centre) * self.scale + 0.1 * self.count + self.seen
        with torch.no_grad():
            self.centre.mul_(0.5).add_(x.mean(0), alpha=0.5)
        self.seen.data.copy_(x.amax(0).data)
        self.count += 1
        return y


class Recurrent(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, nn.Linear(4 * (1 + layer.bidirectional), 6)

    def forward(self, x):
        steps = x.unflatten(1, (3, 2))
        outputs, state = self.layer(steps if self.layer.batch_first else steps.transpose(0, 1))
        last = state[1] if isinstance(state, tuple) else state
        return self.head(outputs.mean(int(self.layer.batch_first))) + last.mean((0, 2))[:, None]


class Carried(FitTest):
    def test_frozen_parameters_do_not_move(self):
        model = Around(nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6)))
        model.middle.requires_grad_(False)
        model.unused = nn.Linear(2, 2)
        before = model.middle[0].weight.clone()
        self.assert_follows(model, points(), F.cross_entropy)
        self.assertTrue(torch.equal(model.middle[0].weight, before))
        self.assertGreater(model.middle[1].running_mean.abs().sum(), 0)

    def test_what_the_optimizer_lacks_does_not_move(self):
        self.assert_follows(
            Around(nn.Linear(6, 6)),
            points(),
            F.cross_entropy,
            optimizer=lambda model: torch.optim.SGD(model.middle.parameters(), 0.1),
        )

    def test_a_batch_norm_in_evaluation_keeps_its_statistics(self):
        model = Around(nn.BatchNorm1d(6).eval())
        model.middle.running_mean.normal_()
        self.assert_follows(model, points(), F.cross_entropy)

    def test_each_kind_of_normalisation(self):
        shared = nn.BatchNorm1d(6)
        for layer in [
            nn.BatchNorm1d(6, momentum=None),
            nn.BatchNorm1d(6, momentum=1.0, affine=False),
            nn.BatchNorm1d(6, track_running_stats=False),
            nn.Sequential(shared, nn.Tanh(), shared),
            nn.Sequential(
                nn.Unflatten(1, (2, 3)), nn.InstanceNorm1d(2, affine=True, track_running_stats=True), nn.Flatten()
            ),
        ]:
            with self.subTest(layer=layer):
                model, data = Around(layer), points()
                run = self.assert_follows(model, data, F.cross_entropy, tolerance=1e-3, test=data)
                torch.testing.assert_close(
                    torch.tensor(run.predict(data[0])), model.eval()(data[0]), rtol=1e-4, atol=1e-4
                )

    def test_buffers_that_the_model_changes(self):
        self.assert_follows(Around(Averaging()), points(), F.cross_entropy)

    def test_spectral_norm(self):
        with self.assertWarnsRegex(baton.Warning, "in evaluation the model does something else"):
            layer = nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6))
            layer.parametrizations.weight[0]._v.normal_()
            self.assert_follows(Around(layer), points(), F.cross_entropy)

    def test_detach_and_no_grad(self):
        def without_gradient(model, x):
            with torch.no_grad():
                gate = torch.sigmoid(model.first(x))
            return x * gate

        for function in [lambda _, x: x * x.detach(), lambda _, x: x + x.data.sin(), without_gradient]:
            self.assert_follows(Around(function), points(), F.cross_entropy)

    def test_detach_in_the_loss(self):
        self.assert_follows(
            Around(nn.Tanh()),
            (points()[0], torch.randn(SAMPLES, 3)),
            lambda y, t: ((y - t) * y.detach()).sum() / len(t),
        )

    def test_the_padding_row_and_tied_weights(self):
        model = nn.Sequential(nn.Embedding(5, 4, padding_idx=2), nn.Tanh(), nn.Linear(4, 4), nn.Linear(4, 5))
        model.append(nn.Flatten())
        nn.init.normal_(model[0].weight)
        data = torch.randint(5, (SAMPLES, 3)), torch.randint(15, (SAMPLES,))
        self.assert_follows(model, data, F.cross_entropy)
        model[3].weight = model[0].weight
        self.assert_follows(model, data, F.cross_entropy)

    def test_recurrent_layers(self):
        for layer in [
            nn.LSTM(2, 4, 2, bidirectional=True),
            nn.GRU(2, 4, 2, batch_first=True),
            nn.RNN(2, 4, nonlinearity="relu", bias=False, bidirectional=True),
        ]:
            with self.subTest(layer=layer):
                self.assert_follows(Around(Recurrent(layer)), points(), F.cross_entropy)

    def test_an_export_runs_elsewhere(self):
        middle = nn.Sequential(nn.BatchNorm1d(6, momentum=None), nn.AlphaDropout(0.2), as_sequence(nn.Dropout1d(0.5)))
        model, data = Around(nn.Sequential(middle, Around(lambda _, x: x * x.detach()), nn.Linear(3, 6))), points()
        path = self.fit(model, data, loss=F.cross_entropy).export("net.onnx")
        (got,) = onnxruntime.InferenceSession(path).run(None, {"input": data[0].numpy()})
        torch.testing.assert_close(torch.tensor(got), model.eval()(data[0]))


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x, self.training)


def by_floor(x, training):
    return x / 0.7 * (0.7 + torch.rand((x.shape[0], 1, 1, 1))).floor_() if training else x


def by_comparison(x, training):
    return x * (torch.rand_like(x[:, :1, :1, :1]) > 0.3).float() / 0.7 if training else x


class Attending(nn.Module):
    """With one step, each head's weight is 1, so dropping it drops the head's value."""

    def forward(self, x):
        steps = x.flatten(2)[:, :, None]
        return F.scaled_dot_product_attention(steps, steps, steps, dropout_p=0.3 * self.training).view_as(x)


class Rates(FitTest):
    """The streams of random numbers differ, so these compare distributions."""

    LAYERS = (
        (nn.Dropout(0.3), 4),
        (nn.Dropout(0.3, inplace=True), 4),
        (nn.Dropout2d(0.3), 2),
        (nn.AlphaDropout(0.3), 4),
        (nn.FeatureAlphaDropout(0.3), 2),
        (timm.layers.DropPath(0.3), 1),
        (torchvision.ops.StochasticDepth(0.3, "row"), 1),
        (Function(by_floor), 1),
        (Function(by_comparison), 1),
        (Attending(), 2),
    )

    def test_each_kind_drops_as_in_pytorch(self):
        x = torch.ones(4000, 3, 2, 2)
        for layer, random_axes in self.LAYERS:
            with self.subTest(layer=layer):
                stage = baton.Stage(nn.Sequential(nn.Tanh(), layer), x)
                ours, theirs = stage.forward(x), layer(x.tanh()).numpy()
                np.testing.assert_allclose(np.unique(ours), np.unique(theirs), rtol=1e-5)
                self.assertAlmostEqual((ours == ours.min()).mean(), 0.3, delta=0.03)
                by_draw = ours.reshape(*ours.shape[:random_axes], -1)
                self.assertTrue((by_draw == by_draw[..., :1]).all())
                self.assertTrue(np.ptp(ours, axis=random_axes - 1).any())
                np.testing.assert_allclose(stage.infer(x), x.tanh(), rtol=1e-5)

    def test_each_kind_passes_the_comparison(self):
        layers = nn.Sequential(*(nn.Sequential(layer, nn.Conv2d(3, 3, 1)) for layer, _ in self.LAYERS))
        encoder = nn.TransformerEncoderLayer(4, 2, 8, 0.3, batch_first=True)
        model = nn.Sequential(layers, nn.Flatten(2), encoder, nn.Flatten())
        data = torch.randn(SAMPLES, 3, 2, 2), torch.randint(12, (SAMPLES,))
        self.assertEqual(self.fit(model, data, loss=F.cross_entropy, test=data).status, "finished")

    def test_a_mask_as_whole_numbers(self):
        x = torch.ones(4000, 6)
        stage = baton.Stage(Function(lambda x, _: x * (torch.rand(x.shape) < 0.1).long()), x)
        self.assertAlmostEqual(stage.forward(x).mean(), 0.1, delta=0.01)

    def test_dropout_between_recurrent_layers(self):
        layer, x = nn.LSTM(2, 8, 2, dropout=0.5, batch_first=True), torch.ones(4000, 3, 2)
        ours, theirs = baton.Stage(layer, x).forward(x)[0], layer(x)[0].detach().numpy()
        np.testing.assert_allclose(ours.std(0), theirs.std(0), rtol=0.1)


class Skipping(nn.Module):
    """LayerDrop as Hugging Face's models write it. Each layer adds its own power of two."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Function(lambda x, _, bit=bit: x + 2**bit) for bit in range(3))

    def forward(self, x):
        for layer in self.layers:
            if self.training and torch.rand([]) < 0.3:
                continue
            x = layer(x)
        return x


class Noises(FitTest):
    LAYERS = (
        Function(lambda x, training: x * (1 + 0.5 * torch.randn_like(x)) if training else x),
        Function(lambda x, training: x + torch.randn(x.shape) if training else x),
        Function(lambda x, training: x * torch.empty_like(x).uniform_(0.5, 1.5) if training else x),
        Function(lambda x, training: x * 2 * torch.rand_like(x) if training else x),
        Function(lambda x, training: torch.distributions.Normal(x, 0.2).rsample() if training else x),
        Function(lambda x, training: x * torch.normal(torch.ones_like(x), 0.3) if training else x),
        nn.RReLU(),
        nn.RReLU(0.1, 0.9, inplace=True),
    )

    def test_each_has_pytorchs_distribution_and_its_mean_in_evaluation(self):
        x, shares = -torch.ones(20_000, 2), np.linspace(0.05, 0.95, 7)
        for number, layer in enumerate(self.LAYERS):
            with self.subTest(number):
                stage = baton.Stage(nn.Sequential(nn.Tanh(), layer), x)
                ours, theirs = stage.forward(x), layer(x.tanh()).numpy()
                np.testing.assert_allclose(
                    np.quantile(ours, shares), np.quantile(theirs, shares), atol=0.06 * ours.std()
                )
                self.assertLess(abs(np.corrcoef(ours.T)[0, 1]), 0.03)
                np.testing.assert_allclose(stage.infer(x), theirs.mean(), atol=0.03 * ours.std())

    def test_each_passes_the_comparison_and_no_cut_changes_it(self):
        model = Around(nn.Sequential(*(nn.Sequential(nn.Linear(6, 6), layer) for layer in self.LAYERS)))
        twin, data = copy.deepcopy(model), points()
        self.fit(twin, data, loss=F.cross_entropy, test=data)
        self.fit(model, data, loss=F.cross_entropy, devices=2)
        torch.testing.assert_close(model.state_dict(), twin.state_dict(), rtol=0, atol=0)

    def test_drop_block(self):
        layer, x = timm.layers.DropBlock2d(0.3, 3), torch.ones(200, 2, 12, 12)
        stage = baton.Stage(layer, x)
        self.assertAlmostEqual((stage.forward(x) == 0).mean(), (layer(x) == 0).float().mean().item(), delta=0.02)
        model = nn.Sequential(nn.Conv2d(2, 2, 1), layer, nn.Flatten())
        data = torch.randn(SAMPLES, 2, 12, 12), points()[1]
        self.assertEqual(self.fit(model, data, loss=F.cross_entropy, test=data).status, "finished")

    def test_layer_drop_skips_each_layer_by_itself_and_none_in_evaluation(self):
        x = torch.zeros(2, 1)
        stage, sums = baton.Stage(nn.Sequential(nn.Tanh(), Skipping()), x), []
        for _ in range(3000):
            sums.append(int(stage.forward(x)[0, 0]))
            stage.backward(x)
            stage.update()
        chances = [0.7 ** kept.bit_count() * 0.3 ** (3 - kept.bit_count()) for kept in range(8)]
        np.testing.assert_allclose(np.bincount(sums) / len(sums), chances, atol=0.03)
        self.assertEqual(stage.infer(x)[0, 0], 7)

    def test_layer_drop_in_bart(self):
        sizes = {"vocab_size": 50, "d_model": 8, "dropout": 0}
        for side in ("encoder", "decoder"):
            sizes |= {f"{side}_layers": 2, f"{side}_layerdrop": 0.5, f"{side}_attention_heads": 1, f"{side}_ffn_dim": 8}
        model = transformers.BartForConditionalGeneration(transformers.BartConfig(**sizes, init_std=0.3))
        ids = torch.randint(3, 50, (4, 5))
        run = self.fit(model, {"input_ids": ids, "labels": ids}, steps=200, optimizer={"type": "sgd", "lr": 0})
        # Without a decoder's layer, the encoder's four ways all give one loss.
        self.assertEqual(len(set(losses_of(run))), 1 + 3 * 4)
