"""The coordinator's library calls nothing that reads a file or a clock, starts a thread, decodes or compiles.

Such work is a request of orchestrator/coordinator/work.h, so that the thread which sends heartbeats never waits.
"""

import os
import re
import subprocess
import unittest
from pathlib import Path

BUILD = Path(os.environ["BATON_BIN"]).parent
IMPURE_FOLDERS = re.compile(
    r"engine/(platform|formats|backends|runtime|data|onnx)/|protocol/(transport|metrics)/"
    r"|orchestrator/(launch|run|records|monitor)/|orchestrator/planner/(placer|fitting|search|estimator)"
)
# These only look at their arguments, though their neighbours do more.
PURE_EXCEPTIONS = re.compile(r"baton::(Address::(is_loopback|text)|same_secret|stored_form)\b")
IMPURE_SYSTEM_CALLS = re.compile(
    r"^(open|openat|fopen|read|pread|write|pwrite|fputs|fwrite|printf|poll|fork|clock_gettime|pthread_create|nanosleep)(64)?$"
    r"|std::filesystem::(status|remove|create_|directory_iterator)|std::thread|_clock::now|fstream|zmq_|fmt::v\d+::vprint"
)


def symbols(file, flag):
    listing = subprocess.check_output(["nm", "--demangle", flag, file], text=True)
    # Weak symbols are inline functions and templates, of which every object has its own copy.
    return set(re.findall(r"^[0-9a-f ]+ [TU] (.+)$", listing, re.MULTILINE))


def sources_of(names):
    """The source file of each of these functions that the program defines. Its objects each hold many folders."""
    program = BUILD / "bin/baton"
    listing = subprocess.check_output(["nm", "--demangle", "--defined-only", program], text=True)
    addresses = {name: at for at, name in re.findall(r"^(\w+) T (.+)$", listing, re.MULTILINE) if name in names}
    lines = subprocess.check_output(["addr2line", "-aipe", program, *addresses.values()], text=True)
    # The last line for an address is that of the function itself, and not of one inlined into it.
    files = [place.splitlines()[-1] for place in re.split(r"^0x\w+: ", lines, flags=re.MULTILINE)[1:]]
    return dict(zip(addresses, files, strict=True))


class PureCore(unittest.TestCase):
    def setUp(self):
        self.called = symbols(BUILD / "orchestrator/libbaton_coordinator.a", "--undefined-only")
        self.assertGreater(len(self.called), 50)

    def test_makes_no_system_call(self):
        self.assertEqual([name for name in self.called if IMPURE_SYSTEM_CALLS.search(name)], [])

    def test_calls_no_loader_platform_back_end_or_planner(self):
        sources = sources_of({name for name in self.called if not PURE_EXCEPTIONS.match(name)})
        self.assertGreater(len(sources), 20)
        self.assertEqual({name: file for name, file in sources.items() if IMPURE_FOLDERS.search(file)}, {})


if __name__ == "__main__":
    unittest.main()
