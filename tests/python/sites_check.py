"""Follows the guide of docs/federation.md, with each site in a network namespace of its own."""

import csv
import os
import re
import subprocess
import unittest
from pathlib import Path

import numpy as np
from network import make_network
from support import BATON, ROOT, Workbench, wait_for

GUIDE = (ROOT / "docs/federation.md").read_text().partition("## Three sites, step by step")[2].partition("\n## ")[0]
PATIENTS = {"north": 20_000, "south": 4_000, "west": 9_000}


def commands(start):
    """The guide's lines that begin so."""
    found = re.findall(rf"^{start}.*", GUIDE, re.MULTILINE)
    assert found, start
    return "\n".join(found)


def write_patients(file, count, seed):
    rng = np.random.default_rng(seed)
    age, pressure, smokes = rng.normal(50 + 5 * seed, 12, count), rng.normal(130, 15, count), rng.random(count) < 0.3
    is_sick = (age - 55) / 6 + (pressure - 130) / 10 + 1.5 * smokes + rng.logistic(size=count) > 1
    file.parent.mkdir(parents=True, exist_ok=True)
    rows = zip(range(count), age.round(), pressure.round(), smokes, is_sick, strict=True)
    lines = [f"{seed}-{i},{a},{p},{'yes' if s else 'no'},{'sick' if y else 'healthy'}\n" for i, a, p, s, y in rows]
    file.write_text("id,age,pressure,smokes,outcome\n" + "".join(lines))


class Guide(Workbench):
    def at(self, site, text, **options):
        """The guide speaks of north, and the other sites do the same."""
        words = [*INSIDE[site], "bash", "-ec", text.replace("north", site)]
        return self.start(words, cwd=self.folder / site, text=True, **options)

    def join(self, site):
        (self.folder / f"{site}.token").rename(self.folder / site / f"{site}.token")
        agent = self.at(site, commands("baton-agent"), stdin=subprocess.PIPE)
        agent.stdin.write("yes\n" * 10)
        agent.stdin.close()
        return agent

    def test_three_sites_train_and_then_score_offline(self):
        (self.folder / "sites.yaml").write_text(re.search(r"```yaml\n(.*?)```", GUIDE, re.DOTALL)[1])
        for seed, (site, count) in enumerate(PATIENTS.items()):
            for name, size in {"data/train.csv": count, "data/test.csv": count // 4, "new.csv": 50}.items():
                write_patients(self.folder / site / name, size, seed)
        run = self.start(["bash", "-ec", commands("baton run")], stdout=None)
        wait_for(lambda: self.events("listening"), "the run to listen")
        subprocess.run(["bash", "-ec", commands("for site in")], cwd=self.folder, check=True)
        agents = [self.join("north"), self.join("south")]
        wait_for(lambda: self.events("round"), "a round without the late site")
        agents.append(self.join("west"))
        self.assertEqual([process.wait() for process in (run, *agents)], [0] * 4)
        self.assertEqual([line["device"] for line in self.events("added")], ["west"])
        for site in PATIENTS:
            self.assertGreater(self.summary("run")["clients"][site]["roc_auc"], 0.85)
            subprocess.run(["ip", "link", "set", f"to-{site}", "down"], check=True)
            self.assertEqual(self.at(site, commands("baton predict")).wait(), 0)
            files = ((self.folder / site / name).read_text().splitlines() for name in ("new.csv", "scores.csv"))
            new, scores = (list(csv.DictReader(lines)) for lines in files)
            self.assertEqual([row["sample"] for row in scores], [row["id"] for row in new])


if __name__ == "__main__":
    INSIDE = make_network(list(PATIENTS))
    os.environ["PATH"] = f"{Path(BATON).parent}:{os.environ['PATH']}"
    unittest.main()
