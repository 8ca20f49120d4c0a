"""The live page and the reports, in a real browser."""

import json
import os
import shutil
import signal
import statistics
import unittest

from browser import Browser
from support import ENDLESS, EXPERIMENT, MARKUP, ROOT, Workbench, wait_for

CURVES = """Object.fromEntries([...document.querySelectorAll('canvas[aria-label]')]
  .filter((canvas) => canvas.offsetParent).map((canvas) => [canvas.ariaLabel,
    Chart.getChart(canvas).data.datasets.map((set) => set.data.map((p) => [p.x, p.y]))]))"""
TILES = """Object.fromEntries([...document.querySelectorAll('.tile')].map(
  (tile) => [tile.children[0].textContent, tile.children[1].textContent]))"""


class Page(Workbench):
    @classmethod
    def setUpClass(cls):
        cls.browser = cls.enterClassContext(Browser())

    def setUp(self):
        super().setUp()
        self.browser.look(1280)
        self.browser.problems.clear()
        self.browser.requests.clear()

    def open_file(self, name):
        self.browser.open((self.folder / name).as_uri())

    def wait_for_notice(self, words):
        wait_for(lambda: words in "".join(self.browser.texts(".notice")), words)

    def steps(self):
        return [line for line in self.lines("run/metrics.jsonl") if "loss" in line]

    def expect_names_as_text(self):
        self.assertEqual(self.browser.texts(".device b"), [MARKUP, "server"])
        self.assertIn(MARKUP, self.browser.texts(".part-classes td"))
        self.assertIn("</script><!--", self.browser.texts(".part-classes td"))
        self.assertEqual(self.browser.value("document.scripts.length"), 3)

    def test_the_live_page_follows_a_run_to_its_end(self):
        process, url = self.start_run(*ENDLESS)
        self.browser.open(url)
        wait_for(lambda: self.browser.texts(".bottleneck b") == [MARKUP], "the slow device to be marked")
        wait_for(lambda: self.browser.texts(".job"), "a timeline")
        first = self.browser.value(TILES)
        tiles = wait_for(lambda: (now := self.browser.value(TILES))["Step"] != first["Step"] and now, "a later step")
        line = self.steps()[int(tiles["Step"].replace(",", "")) - 1]
        self.assertAlmostEqual(float(tiles["Loss"]) / line["loss"], 1, delta=1e-3)
        self.expect_names_as_text()
        self.assertIn("emulated", self.browser.texts("header .badge"))
        self.assertLessEqual({MARKUP, "server", "(orchestrator)"}, set(self.browser.texts(".part-links td")))

        os.kill(self.pid_of("server"), signal.SIGKILL)
        wait_for(lambda: self.browser.value(TILES)["Recoveries"] == "1", "the recovery")
        self.assertEqual(self.browser.texts(".device .badge"), ["working", "lost"])
        self.assertLessEqual({"lost", "recovered"}, set(self.browser.texts(".part-events td")))
        process.send_signal(signal.SIGINT)
        self.wait_for_notice("The run was interrupted")
        self.assertEqual(self.browser.value(TILES)["Step"], f"{self.steps()[-1]['step']:,}")
        self.assertEqual(self.browser.problems, [])
        self.assertEqual({request for request in self.browser.requests if "://" in request}, {url, url + "state.json"})

    def test_a_crash_shows_on_the_page_and_in_the_report(self):
        process, url = self.start_run(*ENDLESS)
        self.browser.open(url)
        wait_for(lambda: self.browser.texts("header .badge")[:1] == ["running"], "the page")
        process.kill()
        process.wait()
        self.wait_for_notice("cannot be reached")
        self.open_file("run/report.html")
        self.wait_for_notice("had not ended")
        self.baton("report", "run", "--output=later.html")
        self.open_file("later.html")
        self.wait_for_notice(f"stopped without a word after step {self.steps()[-1]['step']:,}")

    def test_the_report_has_the_values_of_the_log_over_all_starts(self):
        self.train("run", "--set=train.epochs=1")
        self.train("run", "--resume")
        self.baton("report", "run", "--output=again.html")
        tests = [line for line in self.lines("run/metrics.jsonl") if "test" in line]
        expected = {
            "Loss by step": [
                [[line["step"], line["loss"]] for line in self.steps()],
                [[line["step"], line["test"]["loss"]] for line in tests],
            ],
            "Accuracy by step": [[[line["step"], line["test"]["accuracy"]] for line in tests]],
        }
        for report in ("run/report.html", "again.html"):
            self.open_file(report)
            self.assertEqual(self.browser.value(CURVES), expected)
            tiles = self.browser.value(TILES)
            self.assertEqual(tiles["Step"], "30")
            self.assertAlmostEqual(
                float(tiles["Test accuracy"][:-1]), 100 * tests[-1]["test"]["accuracy"], delta=0.0051
            )
            self.assertEqual(len(self.browser.texts(".lane")), 2)
            self.expect_names_as_text()
        self.assertEqual(self.browser.problems, [])
        self.assertEqual(len([request for request in self.browser.requests if "://" in request]), 2)

    def test_it_fits_a_phone_and_has_a_dark_mode(self):
        self.train("run")
        self.open_file("run/report.html")
        ink = """[getComputedStyle(document.body).backgroundColor,
          Object.values(Chart.instances)[0].data.datasets[0].borderColor]"""
        light = self.browser.value(ink)
        self.browser.look(360, dark=True)
        self.assertEqual(self.browser.value("document.documentElement.scrollWidth"), 360)
        for before, after in zip(light, self.browser.value(ink), strict=True):
            self.assertNotEqual(before, after)
        self.assertEqual(self.browser.problems, [])

    def test_a_long_run_keeps_its_means_and_extremes_in_a_small_file(self):
        self.train("run")
        losses = [50.0 if step == 7777 else 1 / step for step in range(1, 20001)]
        lines = (json.dumps({"step": i + 1, "epoch": 1, "loss": loss}) + "\n" for i, loss in enumerate(losses))
        (self.folder / "run/metrics.jsonl").write_text("".join(lines) + '[1]\n{"step": "x"}\n{"step": 2')
        self.baton("report", "run", "--output=long.html")
        self.assertLess((self.folder / "long.html").stat().st_size, 400_000)
        self.open_file("long.html")
        means, _, highs = self.browser.value(CURVES)["Loss by step"]
        self.assertEqual(max(high for _, high in highs), 50)
        self.assertEqual(means[0][0], 32.5)
        self.assertAlmostEqual(means[0][1], statistics.mean(losses[:64]))
        self.assertEqual(self.browser.value(TILES)["Step"], "20,000")

    def test_a_comparison_shows_what_differs_and_opens_each_run(self):
        for out, settings in {"a": [], "b": ["--set=seed=2"], "c": ["--set=train.optimizer.lr=0.1"]}.items():
            self.train(out, *settings)
        self.baton("report", "a", "b", "c", "--output=all.html")
        self.open_file("all.html")
        self.assertEqual(self.browser.texts(".part-settings th"), ["run", "seed", "train.optimizer.lr"])
        self.assertEqual(self.browser.texts(".part-settings td"), ["a", "1", "0.01", "b", "2", "0.01", "c", "1", "0.1"])
        losses = [self.summary(out)["models"]["net"]["loss"] for out in "ab"]
        self.assertIn(
            f"{statistics.mean(losses):#.4g} ± {statistics.stdev(losses):#.2g}", self.browser.texts(".part-groups td")
        )
        mean, low, high, alone = self.browser.value(CURVES)["Training loss by step"]
        first = [self.lines(f"{out}/metrics.jsonl")[0]["loss"] for out in "abc"]
        self.assertAlmostEqual(mean[0][1], statistics.mean(first[:2]))
        self.assertAlmostEqual(high[0][1] - low[0][1], 2 * statistics.stdev(first[:2]))
        self.assertEqual(alone[0][1], first[2])
        self.browser.value("document.querySelectorAll('.part-runs a')[2].click()")
        wait_for(lambda: self.browser.texts("h1") == ["c"], "the third run")
        self.assertEqual(self.browser.value(CURVES)["Loss by step"][0][0][1], self.lines("c/metrics.jsonl")[0]["loss"])
        self.assertEqual(self.browser.problems, [])

    def test_a_federation_is_drawn_by_round_and_by_bytes_and_a_sweep_with_its_controls(self):
        clients = {"scheme": "fedavg", "rounds": 3, "partition": "even", "workers": 1}
        keys = {"devices": {"c": {"count": 4, "threads": 1}}, "placement": None, "clients": clients}
        keys["train"] = {"batch_size": 32}
        (self.folder / "e.yaml").write_text(json.dumps(EXPERIMENT | keys))
        self.baton("sweep", "e.yaml", "--vary=clients.control=none,pooled", "--vary=seed=1,2", "--out=sweep")
        runs = sorted(file.parent for file in self.folder.glob("sweep/*/summary.json"))
        summaries = [self.summary(run) for run in runs]

        self.open_file(runs[0] / "report.html")
        curves = self.browser.value(CURVES)
        accuracy = summaries[0]["models"]["net"]["accuracy"]
        self.assertEqual(curves["Accuracy by round"][0][-1], [3, accuracy])
        self.assertEqual(curves["Accuracy by round"][1][-1], [3, summaries[0]["spread"]["accuracy"][2]])
        self.assertEqual(curves["Accuracy by bytes sent"][0][-1], [summaries[0]["round_bytes"], accuracy])
        self.assertLessEqual({"c-0", "c-3", "80"}, set(self.browser.texts(".part-clients td")))

        self.baton("report", "sweep", "--output=all.html")
        self.open_file("all.html")
        bands = self.browser.value(CURVES)["Accuracy by round"]
        for band, seeds in zip((bands[:3], bands[3:]), (summaries[:2], summaries[2:]), strict=True):
            self.assertAlmostEqual(band[0][-1][1], statistics.mean(own["models"]["net"]["accuracy"] for own in seeds))
        legend = "Chart.getChart(document.querySelector('canvas')).legend.legendItems.map((item) => item.text)"
        self.assertEqual(self.browser.value(legend), ["control none", "control pooled"])
        self.assertEqual(self.browser.problems, [])

    def test_a_failed_run_says_why(self):
        self.train("run", "--set=train.optimizer={type: sgd, lr: 1e30}", status=1)
        self.open_file("run/report.html")
        self.wait_for_notice("stayed non-finite")
        self.assertEqual(self.browser.problems, [])

    def test_stored_runs_of_format_1_open(self):
        shutil.copytree(ROOT / "tests/fixtures/run-1", self.folder / "run")
        for has_activity in (False, True):
            if has_activity:
                shutil.copy(ROOT / "tests/fixtures/activity-1.json", self.folder / "run/activity.json")
            self.baton("report", "run", f"--output={has_activity}.html")
            self.open_file(f"{has_activity}.html")
            self.assertEqual(self.browser.value(TILES)["Step"], "2")
            self.assertEqual(len(self.browser.texts(".lane")), has_activity)
        self.assertEqual(self.browser.problems, [])
        (self.folder / "run/activity.json").write_text('{"version": 2}')
        self.assertIn("format version 2", self.baton("report", "run", "--output=x.html", status=2))


if __name__ == "__main__":
    unittest.main()
