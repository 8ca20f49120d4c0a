"""The check of a GPU notices the mistakes that can be planted in it. The back end `eigen` stands in for the GPU."""

import shutil
import subprocess
import sys
import unittest
from pathlib import Path

from support import BATON, ROOT, Workbench


class PlantedMistakes(Workbench):
    def check(self, *words):
        """Returns its status, and the row's cells."""
        for script in (ROOT / "bench").glob("gpu_*.py"):
            shutil.copy(script, self.folder)
        if not (self.folder / "bin").exists():
            (self.folder / "bin").symlink_to(Path(BATON).parent)
        done = subprocess.run(
            [sys.executable, "-B", "gpu_check.py", "--backend=eigen", "--rows=alone-convolution", *words],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            text=True,
        )
        return done.returncode, next(line for line in done.stdout.splitlines() if "alone-convolution" in line)

    def test_a_sound_back_end_passes_and_each_mistake_fails(self):
        status, row = self.check()
        self.assertEqual(status, 0, row)
        for plant, tensor in [("rate", ""), ("bias", "scores.bias")]:
            status, row = self.check(f"--plant={plant}")
            self.assertEqual(status, 1)
            self.assertRegex(row, f"FAIL .*{tensor}, is off by")


if __name__ == "__main__":
    unittest.main()
