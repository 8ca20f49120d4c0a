"""Uses an installed package as a newcomer would. scripts/python-check runs it beside a copy of demo.yaml.

Usage: installed.py wheel|git
"""

import subprocess
import sys
from pathlib import Path

import baton

# The libraries that every Linux has.
SYSTEM = (
    "ld-linux",
    "libc.",
    "libm.",
    "libdl.",
    "librt.",
    "libpthread.",
    "libresolv.",
    "libgcc_s.",
    "libstdc++.",
    "libz.",
)


def foreign_libraries(pid):
    mapped = {line.split()[-1] for line in Path(f"/proc/{pid}/maps").read_text().splitlines() if ".so" in line}
    return {path for path in mapped if not path.startswith(sys.prefix) and not Path(path).name.startswith(SYSTEM)}


def main():
    origin = sys.argv[1]
    assert Path(baton.__file__).is_relative_to(sys.prefix)
    assert Path(baton.__file__).with_name("py.typed").exists()
    # What Python and NumPy load is not Baton's to carry.
    assert baton.run
    before, foreign = foreign_libraries("self"), set()

    def look(event):
        if event["event"] == "joined":
            foreign.update(foreign_libraries(event["pid"]), foreign_libraries("self") - before)

    run = baton.run(
        "demo.yaml", f"run-{origin}", set={"train.epochs": 1}, metrics="127.0.0.1:0", progress=False, callbacks=look
    )
    accuracy = run.summary["models"]["net"]["accuracy"]
    assert accuracy > 0.8, accuracy
    assert origin != "wheel" or not foreign, foreign
    assert "finished" in subprocess.check_output(["baton", "status", run.folder], text=True)
    subprocess.run(["baton-agent", "selftest", "--backend=cpu"], check=True, stdout=subprocess.DEVNULL)
    print(f"From the {origin}: accuracy {accuracy:.2%} on {len(run.summary['stages'])} stages")


if __name__ == "__main__":
    main()
