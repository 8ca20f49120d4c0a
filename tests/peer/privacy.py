"""Compares clipped gradients with Opacus's, and epsilon with dp-accounting's. scripts/privacy-check runs it."""

import itertools
import json
import unittest

import numpy as np
import torch
from dp_accounting.pld import privacy_loss_distribution
from federation import Federation
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from privacy_test import NOISELESS, PICTURES, U_SHAPED, Private, dp
from safetensors.torch import load_file
from torch_layers import Layers

SEQUENCES = [
    {"type": "embedding", "vocabulary": 5, "units": 16},
    {"type": "layer_norm", "name": "cut"},
    {"type": "attention", "heads": 2, "name": "mix"},
    {"type": "dense", "units": 2, "name": "late"},
    "flatten",
    {"type": "dense", "units": 3},
]


class LinearAttention(torch.nn.Module):
    """PyTorch's attention, made of layers that Opacus can watch."""

    def __init__(self, original):
        super().__init__()
        self.heads, width = original.num_heads, original.embed_dim
        self.in_proj, self.out_proj = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)
        self.load_state_dict({name.replace("proj_", "proj."): one for name, one in original.state_dict().items()})

    def forward(self, x):
        parts = self.in_proj(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        return self.out_proj(torch.nn.functional.scaled_dot_product_attention(*parts).transpose(1, 2).flatten(2))


class Gradients(Private):
    def expect_as_opacus(self, layers, inputs):
        self.use(layers, inputs)
        self.train("first", "--set=train.optimizer.lr=0")
        first = load_file(self.folder / "first/net.safetensors")
        model = Layers(layers, torch.from_numpy(inputs))
        model.load_state_dict(first)
        if hasattr(model, "mix"):
            model.mix = LinearAttention(model.mix)
        watched = GradSampleModule(model, strict=False)
        torch.nn.functional.cross_entropy(watched(torch.from_numpy(inputs)), torch.from_numpy(self.labels)).backward()
        norms = torch.cat([one.grad_sample.flatten(1) for one in model.parameters()], 1).norm(dim=1)
        clip = norms.median().item()
        sgd = torch.optim.SGD(model.parameters(), lr=1)
        DPOptimizer(sgd, noise_multiplier=0, max_grad_norm=clip, expected_batch_size=len(inputs)).step()
        expected = {name.replace("in_proj.", "in_proj_"): one for name, one in model.state_dict().items()}
        for out, placement in {"whole": [], "split": U_SHAPED}.items():
            self.train(out, dp(**NOISELESS, clip=clip), "--set=train.micro_batches=2", *placement)
            got = load_file(self.folder / out / "net.safetensors")
            worst = max((got[name] - expected[name]).abs().max().item() for name in first)
            print(f"{self.id()}, {out}: {worst:.1e}")
            self.assertLess(worst, 1e-5)

    def test_convolutions(self):
        self.expect_as_opacus(PICTURES, np.random.default_rng(1).normal(size=(8, 2, 8, 8)).astype(np.float32))

    def test_embeddings_and_attention(self):
        self.expect_as_opacus(SEQUENCES, np.random.default_rng(1).integers(0, 5, (8, 6)))


class Epsilon(Private):
    def test_over_a_grid(self):
        self.use([{"type": "dense", "units": 3}], np.ones((10000, 1), np.float32))
        ratios = []
        for noise, lot, steps, delta in itertools.product((0.7, 1.3, 4), (10, 200, 2000), (10, 3000), (1e-5, 1e-8)):
            words = [dp(noise_multiplier=noise, delta=delta), f"--set=train={{batch_size: {lot}, steps: {steps}}}"]
            got = json.loads(self.baton("check", "e.yaml", "--json", *words))["privacy"]["epsilon"]
            lower, upper = (
                privacy_loss_distribution.from_gaussian_mechanism(
                    noise,
                    sampling_prob=lot / 10000,
                    pessimistic_estimate=is_upper,
                    use_connect_dots=is_upper,
                    value_discretization_interval=1e-4 * min(1, got),
                )
                .self_compose(steps)
                .get_epsilon_for_delta(delta)
                for is_upper in (False, True)
            )
            with self.subTest(noise=noise, lot=lot, steps=steps, delta=delta):
                self.assertGreaterEqual(got, lower)
                self.assertAlmostEqual(got / upper, 1, delta=0.02)
            ratios.append(got / upper)
        print(f"{len(ratios)} epsilons are {min(ratios):.4f} to {max(ratios):.4f} times dp-accounting's")


class EpsilonOfSites(Federation):
    def test_where_one_changes_its_size(self):
        words = [dp(noise_multiplier=1.3), "--set=data.test=", "--set=devices.c.count=1", "--set=train.batch_size=20"]
        sizes, together = (1000, 200, 4000), privacy_loss_distribution.identity()
        for rounds, size in enumerate(sizes, 1):
            self.save(0, np.ones((size, 4), np.float32), np.arange(size) % 3)
            self.federate("run", *words, *["--resume"] * (rounds > 1), rounds=rounds)
            step = privacy_loss_distribution.from_gaussian_mechanism(1.3, sampling_prob=20 / size)
            together = together.compose(step.self_compose(size // 20))
            got = self.summary("run")["privacy"]["epsilon"]
            self.assertAlmostEqual(got / together.get_epsilon_for_delta(1e-5), 1, delta=0.02)


if __name__ == "__main__":
    unittest.main()
