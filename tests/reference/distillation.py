"""The terms for distillation in plain PyTorch, in double precision, with their cases."""

import torch
from torch.nn import functional
from trl.experimental.gkd import GKDTrainer


def case(kind, shape, target=None, scale=2, **options):
    return {"loss": {"type": kind, **options}, "shape": shape, "target": target or shape, "scale": scale}


CASES = {
    "kd": case("kd", [4, 6]),
    "kd_saturated": case("kd", [3, 5], scale=500, temperature=2),
    "kd_masked": case("kd", [2, 3, 5], mask="keep"),
    "kd_top_k": case("kd", [2, 2, 7], top_k=3),
    "kd_reverse": case("kd", [4, 6], divergence="reverse"),
    "kd_jsd": case("kd", [2, 3, 5], divergence="jsd", mask="keep", temperature=2),
    "kd_jsd_top_k": case("kd", [2, 2, 7], divergence="jsd", beta=0.2, top_k=3),
    "kd_reverse_top_k": case("kd", [3, 7], divergence="reverse", top_k=3),
    "kd_reverse_saturated": case("kd", [3, 5], scale=500, divergence="reverse", temperature=2),
    "kd_ensemble": case("kd", [4, 5]) | {"shares": [0.25, 0.75]},
    "dkd": case("dkd", [5, 6]),
    "dkd_saturated": case("dkd", [3, 4], scale=500, beta=2),
    "dist": case("dist", [6, 5], scale=1, temperature=2, intra=0.5),
    "hint": case("hint", [3, 4], [3, 6]),
    "hint_maps": case("hint", [2, 2, 5, 4], [2, 3, 3, 4]),
    "hint_masked": case("hint", [2, 3, 4], [2, 3, 2], mask="keep"),
    "attention": case("attention", [2, 3, 3, 2], [2, 5, 6, 4]),
    "rkd": case("rkd", [5, 6], [5, 2, 2, 2], scale=3),
    "cosine": case("cosine", [4, 5]),
    "nopeek": case("nopeek", [6, 4], [6, 1, 2, 3], scale=1),
    "cosine_adapted": case("cosine", [2, 3, 4], [2, 3, 5], adapter=True),
    "mse_masked": case("mse", [2, 3, 4], mask="keep"),
}


def kl(target, prediction):
    return functional.kl_div(prediction, target, reduction="none", log_target=True).sum(-1)


def trl_divergence(loss, teacher, student):
    """TRL's, for each item, from log-probabilities. It has no factor of the temperature."""
    beta = {"forward": 0, "reverse": 1, "jsd": loss.get("beta", 0.5)}[loss.get("divergence", "forward")]
    return GKDTrainer.generalized_jsd_loss(student, teacher, beta=beta, reduction="none").sum(-1)


def top_and_tail(teacher, student, count):
    """Both sides' log-probabilities of the teacher's likeliest classes, and of all others together."""
    classes = teacher.topk(count).indices
    return (
        torch.cat((side.gather(-1, classes), side.scatter(-1, classes, -torch.inf).logsumexp(-1, True)), -1)
        for side in (teacher, student)
    )


def dkd(x, y, labels, alpha, beta):
    true = functional.one_hot(labels, x.shape[-1]).bool()

    def halves(scores):
        all_classes = scores.log_softmax(-1)
        others = all_classes[~true].view(len(scores), -1)
        return torch.stack((all_classes[true], others.logsumexp(-1)), -1), others.log_softmax(-1)

    (ours, our_others), (theirs, their_others) = halves(x), halves(y)
    return alpha * kl(theirs, ours) + beta * kl(their_others, our_others)


def dist(x, y, inter, intra):
    def disagreement(a, b):
        return 1 - torch.stack([torch.corrcoef(torch.stack(pair))[0, 1] for pair in zip(a, b, strict=True)]).mean()

    a, b = x.softmax(-1), y.softmax(-1)
    return inter * disagreement(a, b) + intra * disagreement(a.T, b.T)


def rkd(x, y):
    def relations(features):
        rows = features.flatten(1)
        apart = ~torch.eye(len(rows), dtype=torch.bool)
        distances = torch.cdist(rows, rows, compute_mode="donot_use_mm_for_euclid_dist")
        directions = functional.normalize(rows[None] - rows[:, None], dim=-1) * apart[..., None]
        return distances / distances[apart].mean(), directions @ directions.mT

    (a, b), (c, d) = relations(x), relations(y)
    return 25 * functional.smooth_l1_loss(a, c) + 50 * functional.smooth_l1_loss(b, d)


def distance_correlation(x, y):
    def centred(features):
        rows = features.flatten(1)
        distances = ((rows[None] - rows[:, None]).square().sum(-1) + 1e-3).sqrt()
        return distances - distances.mean(0) - distances.mean(1, keepdim=True) + distances.mean()

    a, b = centred(x), centred(y)
    return ((a * b).mean() / ((a * a).mean() * (b * b).mean()).sqrt()).sqrt()


def compare_features(kind, x, y, given):
    if x.dim() == 4:
        size = [min(pair) for pair in zip(x.shape[2:], y.shape[2:], strict=True)]
        x, y = (functional.adaptive_avg_pool2d(z, size) for z in (x, y))
    if kind == "attention":
        return functional.mse_loss(*(functional.normalize(z.square().mean(1).flatten(1)) for z in (x, y)))
    if x.dim() == 4:
        x, y = x.movedim(1, -1), y.movedim(1, -1)
    if "weight" in given:
        x = functional.linear(x, given["weight"].double(), given["bias"].double())
    return 1 - functional.cosine_similarity(x, y, -1) if kind == "cosine" else (x - y).square().mean(-1)


def values_of(spec):
    loss, kind = spec["loss"], spec["loss"]["type"]
    shares = spec.get("shares", [1])
    prediction = (torch.randn(spec["shape"]) * spec["scale"]).requires_grad_()
    targets = [torch.randn(spec["target"]) * spec["scale"] for _ in shares]
    x, y, given = prediction.double(), targets[0].double(), {}
    temperature = loss.get("temperature", 4)
    if kind == "hint" or loss.get("adapter"):
        axis = 1 if x.dim() == 4 else -1
        given = {"weight": torch.randn(y.shape[axis], x.shape[axis]), "bias": torch.randn(y.shape[axis])}
    if "divergence" in loss:
        sides = (y / temperature).log_softmax(-1), (x / temperature).log_softmax(-1)
        sides = top_and_tail(*sides, loss["top_k"]) if "top_k" in loss else sides
        items = temperature**2 * trl_divergence(loss, *sides)
    elif kind == "kd":
        chances = sum(share * (z.double() / temperature).softmax(-1) for share, z in zip(shares, targets, strict=True))
        ours = (x / temperature).log_softmax(-1)
        if "top_k" in loss:
            chances, classes = chances.topk(loss["top_k"])
            both = (chances, ours.gather(-1, classes).exp())
            chances, kept = (torch.cat((chosen, 1 - chosen.sum(-1, keepdim=True)), -1) for chosen in both)
            ours = kept.log()
        items = temperature**2 * functional.kl_div(ours, chances, reduction="none").sum(-1)
    elif kind == "dkd":
        given["label"] = torch.randint(x.shape[-1], (len(x),))
        items = temperature**2 * dkd(x / temperature, y / temperature, given["label"], 1, loss.get("beta", 8))[1:]
        given["label"] = torch.cat((torch.tensor([-100]), given["label"][1:]))
    elif kind == "nopeek":
        items = distance_correlation(x, y)
    elif kind == "dist":
        items = temperature**2 * dist(x / temperature, y / temperature, 1, loss["intra"])
    else:
        items = rkd(x, y) if kind == "rkd" else compare_features(kind, x, y, given)
    if "mask" in loss:
        given["keep"] = torch.tensor([[1, 1, 0], [1, 0, 0]])
        items = items[given["keep"] == 1]
    value = items.mean()
    return {
        "prediction": prediction,
        "shares": torch.tensor(shares),
        "value": value.float(),
        "gradient": torch.autograd.grad(value, prediction)[0],
        **{f"target/{index}": target for index, target in enumerate(targets)},
        **{f"given/{name}": tensor for name, tensor in given.items()},
    }
