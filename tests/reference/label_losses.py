"""The terms that weigh labels, or compare the samples by them, in plain PyTorch, with their cases."""

import torch
from torch.nn import functional

WEIGHTS = [0.5, 2, 0, 1]


def case(kind, shape, labels, **options):
    """`labels` is "classes", "shares" for a distribution, or "binary"."""
    return {"loss": {"type": kind, **options}, "shape": shape, "labels": labels}


CASES = {
    "weighted": case("cross_entropy", [9, 4], "classes", class_weights=WEIGHTS),
    "weighted_smoothed": case("cross_entropy", [3, 4, 2, 2], "classes", class_weights=WEIGHTS, label_smoothing=0.2),
    "weighted_soft": case("cross_entropy", [5, 4], "shares", class_weights=WEIGHTS, label_smoothing=0.1),
    "weighted_binary": case("binary_cross_entropy", [5, 3], "binary", class_weights=[1, 3]),
    "focal": case("focal", [9, 4], "classes", class_weights=WEIGHTS),
    "focal_pixels": case("focal", [2, 4, 3, 2], "classes", gamma=0.5),
    "focal_binary": case("focal", [5, 3], "binary", class_weights=[0.75, 0.25]),
    "dice": case("dice", [3, 4, 3, 2], "classes"),
    "dice_weighted": case("dice", [2, 4, 3, 2], "classes", class_weights=WEIGHTS, smooth=0.01),
    "dice_masks": case("dice", [3, 2, 3, 2], "binary"),
    "contrastive": case("contrastive", [9, 4], "classes", temperature=0.5),
}


def dice(loss, chances, truth, counts):
    """Each sample weighs as much as it has labels."""
    smooth, weights = loss.get("smooth", 1), torch.tensor(loss.get("class_weights", [1.0] * chances.shape[1]))
    chances, truth = ((z * counts).flatten(2) for z in (chances, truth))
    by_class = 1 - (2 * (chances * truth).sum(2) + smooth) / (chances.sum(2) + truth.sum(2) + smooth)
    return ((by_class * weights).sum(1) / weights.sum() * counts.flatten(1).sum(1)).sum() / counts.sum()


def contrastive(loss, x, labels):
    scores = functional.normalize(x) @ functional.normalize(x).T / loss["temperature"]
    values = []
    for anchor in (labels >= 0).nonzero()[:, 0]:
        others = torch.arange(len(x)) != anchor
        matches = scores[anchor, others].log_softmax(0)[labels[others] == labels[anchor]]
        values.append(-matches.mean() if len(matches) else x.new_zeros(()))
    return torch.stack(values).mean()


def binary_value(loss, x, labels):
    counts = labels >= 0
    if loss["type"] == "dice":
        return dice(loss, x.sigmoid(), labels, counts)
    x, labels = x[counts], labels[counts]
    no, yes = loss["class_weights"]
    if loss["type"] == "binary_cross_entropy":
        return functional.binary_cross_entropy_with_logits(x, labels, pos_weight=torch.tensor(yes / no))
    # As torchvision's sigmoid_focal_loss, whose alpha is the weight of a yes.
    chance = torch.where(labels == 1, x.sigmoid(), 1 - x.sigmoid())
    return (-torch.where(labels == 1, yes, no) * (1 - chance) ** 2 * chance.log()).mean()


def class_value(loss, x, labels):
    weights = torch.tensor(loss["class_weights"]).double() if "class_weights" in loss else None
    if loss["type"] == "cross_entropy":
        return functional.cross_entropy(x, labels, weights, label_smoothing=loss.get("label_smoothing", 0))
    if loss["type"] == "contrastive":
        return contrastive(loss, x, labels)
    if loss["type"] == "dice":
        truth = functional.one_hot(labels.clamp(0), x.shape[1]).movedim(-1, 1)
        return dice(loss, x.softmax(1), truth, (labels >= 0)[:, None])
    chance = (-functional.cross_entropy(x, labels, reduction="none"))[labels >= 0].exp()
    weighted = functional.cross_entropy(x, labels, weights, reduction="none")[labels >= 0]
    return (weighted * (1 - chance) ** loss.get("gamma", 2)).mean()


def values_of(spec):
    shape = spec["shape"]
    prediction = (torch.randn(shape) * 2).requires_grad_()
    drawn = torch.randn(shape)
    labels = {"classes": drawn.argmax(1), "shares": drawn.softmax(1), "binary": (drawn > 0).float()}[spec["labels"]]
    if spec["labels"] != "shares":
        labels.view(-1)[1] = -100
    wide = labels.double() if labels.is_floating_point() else labels
    value = (binary_value if spec["labels"] == "binary" else class_value)(spec["loss"], prediction.double(), wide)
    gradient = torch.autograd.grad(value, prediction)[0]
    return {"prediction": prediction, "target/0": labels, "value": value.float(), "gradient": gradient}
