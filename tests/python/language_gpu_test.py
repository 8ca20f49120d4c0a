"""Language models on the simulated GPU. With BATON_SIMULATED_GPU=compiler=c++ they also use generated kernels.

With BATON_REAL_GPU=0 they use the real GPU of that number instead.
"""

import json
import os
import unittest

from language import REFERENCES, LanguageBench, tiny

IS_SIMULATED = "BATON_REAL_GPU" not in os.environ
if IS_SIMULATED:
    os.environ.setdefault("BATON_SIMULATED_GPU", "")
else:
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ["BATON_REAL_GPU"]
STEPS = 6
SHORT = [f"--set=train.steps={STEPS}", "--set=data.test="]
ON_GPU, ON_CPU = "--set=devices={a: {backend: cuda}}", "--set=devices={a: {backend: cpu}}"


class OnAGpu(LanguageBench):
    def test_lora_and_full_fine_tuning_are_as_in_transformers(self):
        self.train("lora", *SHORT, ON_GPU)
        self.assert_near(self.losses("lora"), REFERENCES["llama"]["losses"][:STEPS])
        self.use("gpt2", {})
        self.train("whole", *SHORT, ON_GPU)
        self.assert_near(self.losses("whole"), REFERENCES["whole gpt2"]["losses"][:STEPS])

    def test_bf16_and_quantised_weights_train_as_on_a_cpu(self):
        for name, setting in [("bf16", "train.precision=bf16"), ("int4", "models.net.quantize=int4")]:
            self.train(name, *SHORT, ON_GPU, f"--set={setting}")
            self.train(name + "-cpu", *SHORT, ON_CPU, f"--set={setting}")
            shares = [a / b for a, b in zip(self.losses(name), self.losses(name + "-cpu"), strict=True)]
            self.assert_near(shares, [1] * STEPS, 0.01)

    def test_a_teacher_there_teaches_a_student_on_a_cpu(self):
        teacher = [
            "--set=models.teacher={pretrained: model, frozen: true}",
            "--set=losses=[{type: cross_entropy}, {type: kd, temperature: 2}]",
        ]
        self.train("cpu", *SHORT, *teacher, ON_CPU)
        devices = "--set=devices={a: {backend: cpu}, server: {backend: cuda}}"
        placement = "--set=placement=[{model: teacher, device: server}, {model: net, device: a}]"
        self.train("gpu", *SHORT, *teacher, devices, placement)
        self.assert_near(self.losses("gpu"), self.losses("cpu"))

    def test_both_sides_take_the_top_classes_and_write_answers_there(self):
        tiny.write_model(self.folder / "teacher", "gpt2")
        self.use("llama", {})
        self.write_chat([{"prompt": talk[:-1]} for talk in tiny.conversations(8)[4:]])
        words = [
            "--set=models.teacher={pretrained: teacher, frozen: true, answers: {max_tokens: 3}}",
            "--set=losses=[{type: kd, top_k: 4, divergence: jsd, on_policy: {max_tokens: 3}}]",
            *SHORT,
            "--set=train.steps=3",
        ]
        self.train("cpu", *words, ON_CPU)
        self.train("gpu", *words, ON_GPU)
        self.assert_near(self.losses("gpu"), self.losses("cpu"), 1e-5)

    def test_a_device_that_names_its_gpu_generates_on_it(self):
        self.train("run", *SHORT, ON_GPU)
        waits = self.folder / "waits.txt"
        if IS_SIMULATED:
            options = os.environ["BATON_SIMULATED_GPU"]
            self.addCleanup(os.environ.update, BATON_SIMULATED_GPU=options)
            os.environ["BATON_SIMULATED_GPU"] = f"{options} log={self.folder}"
        self.assertEqual(self.generate("run", "--on=devices")["tokens"], self.generate("run")["tokens"])
        self.assertEqual(waits.exists(), IS_SIMULATED)
        self.assertFalse(json.loads((self.folder / "run/summary.json").read_text())["exact"])


if __name__ == "__main__":
    unittest.main()
