"""The Python package, as far as it needs no PyTorch. scripts/python-check tests `fit`."""

import contextlib
import gc
import io
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import unittest
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from federation import ROUNDS, Federation, as_matrix
from support import BATON, EXPERIMENT, ROOT, Workbench, wait_for

PACKAGES = Path(BATON).parents[1] / "python"
sys.path.insert(0, str(PACKAGES))

import baton  # noqa: E402

QUIET = {"progress": False, "metrics": "127.0.0.1:0"}
ENDLESS = {"train.epochs": 1_000_000, "devices.server.emulate.slowdown": 100}
FIXTURE = ROOT / "tests/fixtures/fit-1"


class PackageBench(Workbench):
    def setUp(self):
        super().setUp()
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("error", baton.Warning)

    def python(self, code, **options):
        environment = os.environ | {"PYTHONPATH": str(PACKAGES)}
        return subprocess.run([sys.executable, "-Bc", code], env=environment, capture_output=True, text=True, **options)

    def assert_fails(self, code, words, call):
        with self.assertRaises(baton.Error) as caught:
            call()
        self.assertEqual(caught.exception.code, code, caught.exception)
        self.assertIn(words, str(caught.exception))

    def assert_no_agent_is_left(self, run):
        pids = [event["pid"] for event in run.events if event["event"] == "joined"]
        self.assertTrue(pids)
        self.assertEqual([pid for pid in pids if Path(f"/proc/{pid}").exists()], [])


def at_step(step, action):
    return lambda event: event["event"] == "step" and event["step"] == step and action()


def raising(failure):
    def action():
        raise failure

    return action


class Running(PackageBench):
    def test_a_file_and_a_dict_give_the_command_lines_bits(self):
        self.train("typed", "--set=train.epochs=1")
        wanted = baton.open("typed")
        for experiment in ("e.yaml", Path("e.yaml"), EXPERIMENT):
            run = baton.run(experiment, set={"train.epochs": np.int64(1)}, **QUIET)
            self.assertEqual((run.status, run.summary["steps"]), ("finished", 10))
            self.assertEqual(run.folder.parent, self.folder / "runs")
            self.assertEqual((run.folder / "net.safetensors").read_bytes(), Path("typed/net.safetensors").read_bytes())
            self.assertEqual([line.get("loss") for line in run.metrics], [line.get("loss") for line in wanted.metrics])

    def test_callbacks_get_each_line_of_the_logs(self):
        events = []
        run = baton.run("e.yaml", callbacks=[events.append], **QUIET)
        steps = [event for event in events if event["event"] in ("step", "evaluation")]
        self.assertEqual([{key: event[key] for key in event if key != "event"} for event in steps], run.metrics)
        self.assertEqual([event for event in events if "time_s" in event and event not in steps], run.events)
        self.assertEqual((events[0]["event"], events[-1]["event"]), ("folder", "ended"))

    def test_progress_and_warnings_are_shown(self):
        rising = {
            "train.optimizer.groups": [{"match": "0.*", "lr": 0}],
            "train.lr_schedule": {"type": "linear", "min_lr": 1e-4},
        }
        done = self.python(f"import baton; baton.run('e.yaml', set={rising}, metrics='127.0.0.1:0')")
        self.assertEqual((done.returncode, done.stdout), (0, ""), done.stderr)
        for words in ("Stage 1 on 'server'", "] 1/30  smoothed loss", "Epoch 3/3: test accuracy", "Warning: --set"):
            self.assertIn(words, done.stderr)

    def test_a_runs_model_is_used(self):
        run = baton.run("e.yaml", "run", **QUIET)
        self.assertEqual({name: value.shape for name, value in run.weights("net").items()}["2.weight"], (3, 16))
        np.testing.assert_equal(run.checkpoint()["2.weight"], run.weights()["2.weight"])
        self.assertGreater(len(run.checkpoint()), len(run.weights()))
        self.assertAlmostEqual(run.evaluate()["loss"], run.summary["models"]["net"]["loss"], places=6)
        self.baton("predict", "run", "--input=table.csv", "--output=typed.npy")
        np.testing.assert_equal(run.predict("table.csv"), np.load("typed.npy"))
        x = np.random.default_rng(1).normal(size=(70, 2))
        weights = run.weights()
        wanted = (
            np.maximum(x @ weights["0.weight"].T + weights["0.bias"], 0) @ weights["2.weight"].T + weights["2.bias"]
        )
        np.testing.assert_allclose(run.predict(x), wanted, atol=1e-5)
        np.testing.assert_equal(baton.Stage(run.export("net.onnx")).infer(x), run.predict({"input": x}))
        self.assertIn("&lt;title&gt;", run._repr_html_())

    def test_a_language_model_answers(self):
        shutil.copytree(ROOT / "tests/fixtures/chat-1", "chat")
        typed = self.baton("generate", "chat", "--prompt=Hello", "--max-tokens=5", "--temperature=1", "--seed=3")
        self.assertEqual(baton.open("chat").generate("Hello", max_tokens=5, temperature=1, seed=3) + "\n", typed)

    def test_mistakes_are_errors_with_their_codes(self):
        self.assert_fails("file", "missing.yaml", lambda: baton.run("missing.yaml"))
        self.assert_fails("key", "'epochs'", lambda: baton.run("e.yaml", set={"train.epoch": 1}, background=True))
        self.assert_fails("value", "a set is no number", lambda: baton.run(EXPERIMENT | {"seed": {1}}))
        self.assert_fails("address", "nowhere", lambda: baton.run("e.yaml", listen="nowhere"))
        self.assert_fails("usage", "holds no run", lambda: baton.open("."))
        self.assertFalse(Path("runs").exists())
        run = baton.run("e.yaml", "run", **QUIET)
        self.assert_fails("usage", "already holds a run", lambda: baton.run("e.yaml", "run", **QUIET))
        self.assert_fails("usage", "no model 'other'", lambda: run.weights("other"))
        self.assert_fails("shape", "[4, 5]", lambda: run.predict(np.zeros((4, 5))))
        self.assert_fails("data", "no use for 'input_2'", lambda: run.predict([np.zeros((4, 2)), np.zeros((3, 2))]))
        self.assert_fails("data", "real numbers", lambda: run.predict(np.array([["a", "b"]])))
        self.assert_fails("usage", "does not train", baton.open("run").stop)
        diverging = {"train.optimizer": {"type": "sgd", "lr": 1e30}}
        with self.assertWarnsRegex(baton.Warning, "is skipped"):
            self.assert_fails("diverged", "finite", lambda: baton.run("e.yaml", "failed", set=diverging, **QUIET))
        self.assert_no_agent_is_left(baton.open("failed"))

    def test_importing_loads_neither_numpy_nor_the_library(self):
        done = self.python(
            "import baton, sys; print('numpy' in sys.modules, 'libbaton' in open('/proc/self/maps').read())"
        )
        self.assertEqual(done.stdout, "False False\n")
        self.assertEqual(f"baton {baton.__version__}\n", self.baton("--version"))

    def test_fit_says_how_to_get_pytorch(self):
        done = self.python("import baton, sys; sys.modules['torch'] = None; baton.fit(None, None)")
        self.assertIn("pip install 'baton-train[torch]'", done.stderr)


class Stopping(PackageBench):
    def assert_resumes_to_the_same_bits(self, run):
        self.assertEqual(run.status, "interrupted")
        self.assert_no_agent_is_left(run)
        saved = [event["step"] for event in run.events if event["event"] == "checkpoint"][-1]
        self.assertGreaterEqual(saved, 3)
        length = {"train.steps": saved + 5, "train.epochs": 1_000_000}
        resumed = baton.run("e.yaml", run.folder, set=length, resume=True, **QUIET)
        np.testing.assert_equal(resumed.weights(), baton.run("e.yaml", set=length, **QUIET).weights())

    def test_ctrl_c_saves_a_checkpoint(self):
        interrupt = at_step(3, lambda: os.kill(os.getpid(), signal.SIGINT))
        with self.assertRaises(KeyboardInterrupt):
            baton.run("e.yaml", "run", set=ENDLESS, callbacks=interrupt, **QUIET)
        self.assert_resumes_to_the_same_bits(baton.open("run"))

    def test_a_callback_stops_it(self):
        self.assert_resumes_to_the_same_bits(
            baton.run("e.yaml", set=ENDLESS, callbacks=at_step(3, raising(baton.Stop)), **QUIET)
        )

    def test_a_callbacks_fault_is_raised_after_a_checkpoint(self):
        with self.assertRaises(ZeroDivisionError):
            baton.run("e.yaml", "run", set=ENDLESS, callbacks=at_step(3, raising(ZeroDivisionError)), **QUIET)
        self.assert_resumes_to_the_same_bits(baton.open("run"))

    def test_two_go_on_in_the_background(self):
        with baton.run("e.yaml", set=ENDLESS, background=True, **QUIET) as endless:
            short = baton.run("e.yaml", background=True, **QUIET)
            self.assertTrue(short.wait())
            self.assertEqual((short.status, endless.status, endless.wait(0)), ("finished", "running", False))
            self.assert_fails("usage", "has not ended", lambda: endless.summary)
            wait_for(lambda: len(endless.metrics) > 3, "steps")
        self.assert_resumes_to_the_same_bits(endless)

    def test_a_failure_in_the_background_is_not_lost(self):
        printed = self.enterContext(contextlib.redirect_stderr(io.StringIO()))
        with (
            self.assertRaises(ZeroDivisionError),
            baton.run(
                "e.yaml", set=ENDLESS, background=True, callbacks=at_step(3, raising(ZeroDivisionError)), **QUIET
            ),
        ):
            wait_for(lambda: "has failed" in printed.getvalue(), "the failure")

    def test_a_forked_process_does_not_keep_the_runs_folder(self):
        run = baton.run("e.yaml", set=ENDLESS, background=True, **QUIET)
        wait_for(lambda: len(run.metrics) > 3, "steps")
        with multiprocessing.get_context("fork").Pool(1):
            run.stop()
            self.assert_resumes_to_the_same_bits(run)

    def test_threads_that_start_together_get_folders_of_their_own_and_a_port_is_free_again(self):
        with ThreadPoolExecutor(3) as pool:
            runs = list(pool.map(lambda _: baton.run("e.yaml", **QUIET), range(3)))
        self.assertEqual(len({run.folder for run in runs}), 3)
        address = next(event["detail"] for event in runs[0].events if event["event"] == "serving").split("/")[2]
        self.assertEqual(baton.run("e.yaml", progress=False, metrics=address).status, "finished")

    def test_the_interpreters_end_saves_a_checkpoint(self):
        code = f"""if True:
            import baton, threading
            stepped = threading.Event()
            watch = lambda event: event["event"] == "step" and event["step"] == 3 and stepped.set()
            baton.run("e.yaml", "run", set={ENDLESS}, background=True, callbacks=watch, **{QUIET})
            stepped.wait()"""
        done = self.python(code)
        self.assertEqual(done.returncode, 0, done.stderr)
        self.assert_resumes_to_the_same_bits(baton.open("run"))


class OwnRule(PackageBench, Federation):
    @staticmethod
    def with_momentum(weights, uploads, state):
        for name, first in weights.items():
            mean = np.average([one.weights[name] for one in uploads], axis=0, weights=[one.samples for one in uploads])
            state[name] = 0.5 * state.get(name, 0) + first - mean
        state["rounds"] = state.get("rounds", 0) + 1
        return {name: first - state[name] for name, first in weights.items()}

    def test_it_gives_what_the_built_in_rule_gives_and_resumes_with_its_state(self):
        self.federate("built", server_optimizer={"type": "sgd", "lr": 1, "momentum": 0.5})
        whole = baton.run("e.yaml", "whole", aggregate=self.with_momentum, **QUIET)
        self.expect_weights("whole", as_matrix(baton.open("built").weights()))
        self.assertEqual(whole.checkpoint()["server#rule/rounds"], ROUNDS)

        baton.run("e.yaml", "parts", set={"clients.rounds": 2}, aggregate=self.with_momentum, **QUIET)
        self.assertIn("Python", self.baton("run", "parts/experiment.yaml", "--resume", status=2))
        baton.run("e.yaml", "parts", resume=True, aggregate=self.with_momentum, **QUIET)
        self.expect_same_bits("whole", "parts")

    def test_a_wrong_result_and_a_fault_are_errors(self):
        results = {
            "no weight 'fc.bias'": ("value", lambda weights: {"fc.weight": weights["fc.weight"]}),
            "'fc.bias' as": ("shape", lambda weights: weights | {"fc.bias": np.zeros(2)}),
            "not finite": ("diverged", lambda weights: weights | {"fc.bias": np.full(3, np.nan)}),
            "must return a dict": ("data", lambda _: None),
        }
        for words, (code, result) in results.items():
            rule = lambda weights, *_, result=result: result(weights)  # noqa: E731
            self.assert_fails(code, words, lambda rule=rule: baton.run("e.yaml", aggregate=rule, **QUIET))
        self.assert_fails("data", "ZeroDivisionError", lambda: baton.run("e.yaml", aggregate=lambda *_: 1 / 0, **QUIET))


class EvenSplit(PackageBench):
    def test_it_gives_way_to_a_memory_limit(self):
        wide = {"type": "dense", "units": 2048}
        changes = {"placement": None, "split": "even", "train.steps": 1, "data.test": None}
        changes["models.net.layers"] = [wide, wide, wide, {"type": "dense", "units": 3}]
        for memory, allowed in [("1GiB", [["0 .. 1"]]), ("50MiB", [[], ["0"], ["3"]])]:
            run = baton.run("e.yaml", set=changes | {"devices": {"a": {"memory": memory}, "b": {}}}, **QUIET)
            on_a = [stage["layers"] for stage in run.summary["stages"] if stage["device"] == "a"]
            self.assertIn(on_a, allowed)


class StoredExport(PackageBench):
    """What `fit` has exported: a shared batch normalisation, buffers that change, detach, and a table of rates."""

    def setUp(self):
        super().setUp()
        shutil.copytree(FIXTURE, "fit")

    def test_it_trains_as_in_pytorch_wherever_it_is_cut(self):
        wanted = dict(np.load(FIXTURE / "pytorch.npz"))
        losses, outputs = wanted.pop("losses"), wanted.pop("outputs")
        run = baton.run("fit/experiment.yaml", "whole", **QUIET)
        np.testing.assert_allclose([line["loss"] for line in run.metrics], losses, rtol=1e-4)
        self.assertEqual(run.weights().keys(), wanted.keys())
        for name, value in run.weights().items():
            np.testing.assert_allclose(value, wanted[name], rtol=1e-3, atol=1e-5, err_msg=name)
        x = np.load(FIXTURE / "inputs/train-0.npy")
        np.testing.assert_allclose(run.predict(x), outputs, atol=1e-4)
        self.assertNotIn(b"baton.", run.export("net.onnx").read_bytes())
        np.testing.assert_equal(baton.Stage("net.onnx").infer(x), run.predict(x))
        for count in (2, 3, 5):
            cut = baton.run("fit/experiment.yaml", set={"devices": {"d": {"count": count}}, "split": "even"}, **QUIET)
            self.assertEqual(len(cut.summary["stages"]), count)
            np.testing.assert_equal(cut.weights(), run.weights())

    def test_a_newer_version_of_its_roles_is_refused(self):
        file = Path("fit/inputs/net.onnx")
        stored = file.read_bytes()
        for old, new, code in [(b"version 1", b"version 9", "unsupported"), (b"\nstatistic ", b"\nstatistix ", "data")]:
            file.write_bytes(stored.replace(old, new))
            self.assert_fails(code, "baton.roles", lambda: baton.run("fit/experiment.yaml", **QUIET))

    def test_a_table_of_rates_must_fit(self):
        for table, words in [
            (np.ones(4), "a row for each of 5 steps"),
            (np.ones((5, 2, 2)), "a row for each"),
            (np.ones((5, 0)), "has 0 columns"),
            (np.ones((5, 3)), "has 3 columns"),
            (np.array([1, 1, -1, 1, 1]), "has -1 for step 3"),
            (np.array([1, np.nan, 1, 1, 1]), "for step 2"),
        ]:
            np.save("fit/inputs/rates.npy", table)
            with self.assertRaisesRegex(baton.Error, words):
                baton.run("fit/experiment.yaml", **QUIET)
        np.save("fit/inputs/rates.npy", [1, 0.5, 0, 2, 1, 7])
        rates = [line["lr"] for line in baton.run("fit/experiment.yaml", "run", **QUIET).metrics]
        np.testing.assert_allclose(rates, [0.05, 0.025, 0, 0.1, 0.05])
        np.save("fit/inputs/rates.npy", np.ones(5))
        self.assert_fails("value", "learning rates", lambda: baton.run("run/experiment.yaml", resume=True, **QUIET))


class Stages(PackageBench):
    def setUp(self):
        super().setUp()
        self.x = np.random.default_rng(1).normal(size=(8, 4)).astype(np.float32)

    def dense(self, inputs, units, *others, **keys):
        return baton.Stage(layers=[{"type": "dense", "units": units}, *others], input=[inputs], **keys)

    def test_a_chain_has_the_gradients_of_the_whole(self):
        first, second = self.dense(4, 5, "tanh"), self.dense(5, 2, optimizer={"type": "sgd", "lr": 0.5})
        hidden = first.forward(self.x)
        error = second.forward(input=hidden) - 1
        passed = second.backward(error)
        gradient = first.backward(passed)
        w1, w2 = first.weights()["0.weight"], second.weights()["0.weight"]
        inner = (error @ w2) * (1 - hidden**2)
        np.testing.assert_allclose(gradient, inner @ w1, atol=1e-5)
        np.testing.assert_allclose(first.gradients()["0.weight"], inner.T @ self.x, atol=1e-5)
        second.update(lr=0.25)
        np.testing.assert_allclose(second.weights()["0.weight"], w2 - 0.25 * error.T @ hidden, atol=1e-5)

    def test_results_outlive_their_stage_and_are_not_copies(self):
        stage = self.dense(4, 3)
        result = stage.forward(self.x)
        kept = result.copy()
        self.assertFalse(result.flags.owndata or result.flags.writeable)
        self.assertTrue(stage.infer(self.x).flags.writeable)
        stage.forward(2 * self.x)
        del stage
        gc.collect()
        np.testing.assert_equal(result, kept)

    def test_only_an_input_of_another_type_or_layout_is_converted(self):
        from baton._arrays import for_engine

        self.assertIs(for_engine(self.x, "x"), self.x)
        stage = self.dense(4, 3)
        np.testing.assert_equal(stage.infer(np.asfortranarray(self.x.astype(np.float64))), stage.infer(self.x))

    def test_it_trains_saves_and_restores(self):
        stage, other, labels = self.dense(4, 3), self.dense(4, 3, seed=2), np.arange(8) % 3
        first = stage.train(self.x, labels)
        stage.save("state.safetensors")
        other.restore("state.safetensors")
        self.assertEqual(other.train(self.x, labels), second := stage.train(self.x, labels))
        self.assertLess(second, first)

    def test_mistakes_leave_it_usable(self):
        stage = self.dense(4, 3)
        self.assert_fails("usage", "must follow forward()", lambda: stage.backward(np.zeros((8, 3))))
        self.assert_fails("usage", "takes ['input']", lambda: stage.forward(self.x, self.x))
        self.assert_fails("shape", "[8, 3]", lambda: stage.forward(self.x[:, :3]))
        stage.forward(self.x)
        self.assert_fails("shape", "external error", lambda: stage.backward(np.zeros((8, 2))))
        stage.backward(np.full((8, 3), np.nan))
        self.assert_fails("diverged", "not finite", stage.update)
        self.assertEqual(stage.infer(self.x).shape, (8, 3))
        self.assert_fails("key", "'layers'", lambda: baton.Stage(layer=[]))


if __name__ == "__main__":
    unittest.main()
