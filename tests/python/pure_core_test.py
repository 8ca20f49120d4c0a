"""The coordinator's library calls nothing that reads a file or a clock, starts a thread, decodes or compiles.

Such work is a request of orchestrator/coordinator/work.h, so that the thread which sends heartbeats never waits.
"""

import os
import re
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["BATON_BIN"]).parent
# Baton's object files that the core must not call, by their paths in the build.
IMPURE_OBJECTS = re.compile(r"platform|formats|backends|runtime|baton_data|baton_onnx|transport|_planner|launch|_run_")
IMPURE_SYSTEM_CALLS = re.compile(
    r"^(open|openat|fopen|read|pread|write|pwrite|fputs|fwrite|printf|poll|fork|clock_gettime|pthread_create|nanosleep)(64)?$"
    r"|std::filesystem::(status|remove|create_|directory_iterator)|std::thread|_clock::now|fstream|zmq_|fmt::v\d+::vprint"
)


def symbols(file, flag):
    listing = subprocess.check_output(["nm", "--demangle", flag, file], text=True)
    # Weak symbols are inline functions and templates, of which every object has its own copy.
    return set(re.findall(r"^[0-9a-f ]+ [TU] (.+)$", listing, re.MULTILINE))


class PureCore(unittest.TestCase):
    def setUp(self):
        self.called = symbols(BUILD / "orchestrator/libbaton_coordinator.a", "--undefined-only")
        self.assertGreater(len(self.called), 50)

    def test_makes_no_system_call(self):
        self.assertEqual([name for name in self.called if IMPURE_SYSTEM_CALLS.search(name)], [])

    def test_calls_no_loader_platform_back_end_or_planner(self):
        listed = subprocess.check_output(["ninja", "-C", BUILD, "-t", "inputs", "baton"], text=True).split()
        impure = [name for name in listed if name.endswith(".o") and IMPURE_OBJECTS.search(name)]
        self.assertGreater(len(impure), 5)
        calls = {name: self.called & symbols(BUILD / name, "--defined-only") for name in impure}
        self.assertEqual({name: found for name, found in calls.items() if found}, {})


if __name__ == "__main__":
    unittest.main()
