"""Runs the notebooks in examples/ in a real kernel, and interrupts a cell that trains."""

import json
import tempfile
import threading
import unittest
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).resolve().parents[2]


def shown(notebook, kind):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    return "\n".join(
        output.get("data", {}).get(kind, "") if kind != "printed" else output.get("text", "") for output in outputs
    )


class Notebooks(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def client(self, notebook, **options):
        return NotebookClient(notebook, timeout=900, resources={"metadata": {"path": self.folder}}, **options)

    def execute(self, name):
        notebook = self.client(nbformat.read(ROOT / f"examples/{name}.ipynb", 4)).execute()
        print(shown(notebook, "printed"))
        self.assertIn("<iframe", shown(notebook, "text/html"))
        self.assertIn("Finished", shown(notebook, "text/plain"))
        return shown(notebook, "printed")

    def test_splitting(self):
        self.assertIn("The same bits: True", self.execute("split"))

    def test_distilling(self):
        lines = [line.split() for line in self.execute("distil").splitlines()]
        accuracies = {words[0]: float(words[-1].rstrip("%")) for words in lines if words}
        self.assertGreater(accuracies["taught"], accuracies["alone"])

    def test_an_interrupt_leaves_a_checkpoint_and_a_kernel_that_goes_on(self):
        experiment = str(ROOT / "configs/demo.yaml")
        cells = [
            f"import baton\nbaton.run({experiment!r}, 'run', set={{'train.epochs': 1000}}, metrics='127.0.0.1:0')",
            "print(baton.open('run').status)",
        ]
        client = self.client(
            nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), allow_errors=True
        )
        has_ended = threading.Event()

        def interrupt_once_it_trains():
            steps = self.folder / "run/metrics.jsonl"
            while not has_ended.wait(0.1):
                if steps.exists() and steps.stat().st_size > 0:
                    return client.km.provisioner.process.send_signal(2)

        threading.Thread(target=interrupt_once_it_trains).start()
        self.addCleanup(has_ended.set)
        notebook = client.execute()
        self.assertEqual(notebook.cells[0].outputs[-1]["ename"], "KeyboardInterrupt")
        self.assertEqual(shown(notebook, "printed").strip(), "interrupted")
        events = [json.loads(line) for line in (self.folder / "run/events.jsonl").read_text().splitlines()]
        self.assertEqual([event["event"] for event in events[-2:]], ["checkpoint", "finished"])
        self.assertEqual([event for event in events if "pid" in event and Path(f"/proc/{event['pid']}").exists()], [])


if __name__ == "__main__":
    unittest.main()
