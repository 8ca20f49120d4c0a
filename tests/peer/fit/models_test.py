"""Models as people take them from libraries, with no wrapper."""

import timm
import torch
import torchvision
import transformers
from fitting import SAMPLES, FitTest, losses_of
from torch import nn
from torch.nn import functional as F


def pictures(side=64, classes=10):
    return torch.randn(SAMPLES, 3, side, side), torch.randint(classes, (SAMPLES,))


def gentle(model):
    return torch.optim.SGD(model.parameters(), 1e-4, momentum=0.9)


def own_loss(model, batch):
    return model(**batch).loss


def tokens(length=12):
    mask = (torch.arange(length) < torch.randint(4, length + 1, (SAMPLES, 1))).long()
    return {"input_ids": torch.randint(5, 100, (SAMPLES, length)) * mask, "attention_mask": mask}


def answers(length=6):
    labels = torch.randint(5, 100, (SAMPLES, length))
    return labels.masked_fill(torch.arange(length) >= torch.randint(2, length + 1, (SAMPLES, 1)), -100)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def block(inputs, outputs):
            return nn.Sequential(
                nn.Conv2d(inputs, outputs, 3, padding=1), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
            )

        self.down, self.deeper, self.bottom = block(3, 8), block(8, 16), block(16, 32)
        self.up, self.mix = nn.ConvTranspose2d(32, 16, 2, 2), block(32, 8)
        self.head = nn.Conv2d(16, 1, 1)

    def forward(self, x):
        near = self.down(x)
        far = self.deeper(F.max_pool2d(near, 2))
        mixed = self.mix(torch.cat([far, self.up(self.bottom(F.max_pool2d(far, 2)))], 1))
        return self.head(torch.cat([near, F.interpolate(mixed, scale_factor=2, mode="bilinear")], 1))


def dice(logits, mask):
    share = torch.sigmoid(logits)
    return 1 - (2 * (share * mask).sum() + 1) / (share.sum() + mask.sum() + 1)


class Forecaster(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(3, 32, 2, batch_first=True), nn.Linear(32, 4)

    def forward(self, history):
        return self.head(self.lstm(history)[0][:, -1])


class Autoencoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.Linear(6, 3), nn.Linear(3, 6)

    def forward(self, x):
        code = torch.tanh(self.encoder(x))
        return F.mse_loss(self.decoder(code), x) + 0.1 * code.abs().mean() + 0.01 * self.encoder.weight.square().sum()


class Models(FitTest):
    def test_resnet18(self):
        model = torchvision.models.resnet18(num_classes=10)
        placement = [{"device": "a", "until": "layer2"}, {"device": "b"}]
        keywords = {"devices": ["a", "b"], "placement": placement, "optimizer": gentle, "tolerance": 5e-3}
        run = self.assert_follows(model, pictures(), F.cross_entropy, **keywords)
        self.assertRegex(run.summary["stages"][1]["layers"], r"^layer3\.0\.conv1")

    def test_timm_with_stochastic_depth(self):
        model = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=4, num_classes=10, drop_path_rate=0.5)
        data = pictures(32)
        start = {name: value.clone() for name, value in model.state_dict().items()}
        noisy = losses_of(self.fit(model, data, loss=F.cross_entropy, devices=2))
        model.load_state_dict(start)
        for module in model.modules():
            if isinstance(module, timm.layers.DropPath):
                module.drop_prob = 0
        self.assertNotEqual(noisy, losses_of(self.assert_follows(model, data, F.cross_entropy, tolerance=1e-3)))

    def test_unet_with_dice(self):
        self.assert_follows(UNet(), (pictures(32)[0], (torch.rand(SAMPLES, 1, 32, 32) > 0.7).float()), dice)

    def test_distilbert(self):
        sizes = {"vocab_size": 100, "dim": 32, "hidden_dim": 64, "n_layers": 2, "n_heads": 2, "num_labels": 3}
        config = transformers.DistilBertConfig(**sizes, dropout=0, attention_dropout=0, seq_classif_dropout=0)
        model = transformers.DistilBertForSequenceClassification(config).eval()
        data = tokens() | {"labels": torch.randint(3, (SAMPLES,))}
        self.assert_follows(model, data, compute=own_loss)
        self.assertFalse(model.training)
        self.assert_follows(model, data, F.cross_entropy, compute=own_loss)

    def test_t5(self):
        sizes = {"vocab_size": 100, "d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
        config = transformers.T5Config(**sizes, dropout_rate=0, decoder_start_token_id=0)
        model = transformers.T5ForConditionalGeneration(config)
        self.assert_follows(model, tokens() | {"labels": answers()}, compute=own_loss)
        self.assertIs(model.lm_head.weight, model.shared.weight)

    def test_whisper(self):
        sizes = {"vocab_size": 100, "d_model": 32, "num_mel_bins": 8, "max_source_positions": 10}
        for side in ("encoder", "decoder"):
            sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 64}
        special = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}
        model = transformers.WhisperForConditionalGeneration(transformers.WhisperConfig(**sizes, **special))
        data = {"input_features": torch.randn(SAMPLES, 8, 20), "labels": answers()}
        self.assert_follows(model, data, compute=own_loss)

    def test_gpt2(self):
        sizes = {"vocab_size": 100, "n_embd": 32, "n_layer": 2, "n_head": 2, "bos_token_id": 1, "eos_token_id": 1}
        model = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(**sizes, resid_pdrop=0, embd_pdrop=0, attn_pdrop=0)
        )
        data = tokens()
        labels = data["input_ids"].masked_fill(data["attention_mask"] == 0, -100)
        self.assert_follows(model, data | {"labels": labels}, compute=own_loss)

    def test_swin(self):
        model = torchvision.models.SwinTransformer(
            [4, 4], 8, [2, 2], [2, 2], [4, 4], stochastic_depth_prob=0, num_classes=10
        )
        self.assert_follows(model, pictures(32), F.cross_entropy)

    def test_pytorchs_transformer_with_a_causal_mask(self):
        class Translator(nn.Transformer):
            def forward(self, source, target):
                return super().forward(source, target, tgt_mask=self.generate_square_subsequent_mask(5))

        data = tuple(torch.randn(SAMPLES, 5, 8) for _ in range(3))
        self.assert_follows(Translator(8, 2, 1, 1, 16, 0, batch_first=True), data, F.mse_loss)

    def test_lstm_forecaster(self):
        self.assert_follows(Forecaster(), (torch.randn(SAMPLES, 24, 3), torch.randn(SAMPLES, 4)), nn.HuberLoss())

    def test_a_model_that_returns_its_loss(self):
        self.assert_follows(Autoencoder(), torch.randn(SAMPLES, 6), compute=lambda model, x: model(x))
