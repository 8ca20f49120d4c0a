"""Scores and losses that could mislead are right, or say what they are."""

import json
import unittest

from support import Workbench


class Scores(Workbench):
    def test_a_terms_weight_is_no_part_of_the_test_loss(self):
        standing = "--set=train={steps: 1, optimizer: {type: sgd, lr: 1e-12}}"
        self.train("plain", standing)
        self.train("weighted", standing, "--set=losses=[{type: cross_entropy, weight: 0.1}]")
        plain, weighted = (self.summary(out)["models"]["net"]["loss"] for out in ["plain", "weighted"])
        self.assertAlmostEqual(plain, weighted, places=6)

    def test_the_progress_bar_says_that_its_loss_is_smoothed(self):
        self.assertIn("smoothed loss", self.train("run"))

    def test_labels_that_repeat_the_input_are_warned_of(self):
        header = repr({"descr": "<i8", "fortran_order": False, "shape": (2, 4)}).ljust(117) + "\n"
        tokens = b"".join(token.to_bytes(8, "little") for token in range(8))
        (self.folder / "ids.npy").write_bytes(b"\x93NUMPY\x01\x00\x76\x00" + header.encode() + tokens)
        data = {"train": {"arrays": {"input": "ids.npy", "label": "ids.npy"}}}
        layers = [{"type": "embedding", "vocabulary": 8, "units": 8}]
        (self.folder / "e.yaml").write_text(json.dumps({"data": data, "models": {"net": {"layers": layers}}}))
        self.assertIn("will only learn to copy", self.baton("check", "e.yaml"))


if __name__ == "__main__":
    unittest.main()
