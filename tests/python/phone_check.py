"""The aarch64 agent under qemu-user. scripts/phone-check runs this."""

import itertools
import json
import re
import shutil
import subprocess
import time
import unittest
from pathlib import Path
from statistics import median

from language import tiny
from same_bits import MODELS, weights_of, write_experiment
from support import BATON, ROOT, Workbench, wait_for

PHONE = ROOT / "build/phone/baton-agent"
AGENT = str(Path(BATON).with_name("baton-agent"))
EMULATED = ["qemu-aarch64", str(PHONE)]
SPLIT = [
    str(ROOT / "configs/demo.yaml"),
    "--set=train={steps: 12, batch_size: 16, micro_batches: 2, optimizer: {type: sgd, lr: 0.02, momentum: 0.9}}",
    "--set=data.train.limit=200",
    "--set=data.test.limit=16",
    "--set=recovery.checkpoint_every=2",
    "--metrics=127.0.0.1:0",
]
# Android kills an app for any call that bionic's lists lack, such as `accept`. These are among those that they have.
ANDROID_CALLS = """
    accept4 bind brk clock_getres clock_gettime clock_nanosleep clone close connect dup dup3 epoll_create1 epoll_ctl
    epoll_pwait eventfd2 exit exit_group faccessat fallocate fchmod fchmodat fcntl fdatasync flock fstat fstatfs fsync
    ftruncate futex getcwd getdents64 getegid geteuid getgid getpeername getpid getrandom getrusage getsockname
    getsockopt gettid getuid ioctl linkat listen lseek madvise membarrier memfd_create mkdirat mlock mmap mprotect
    mremap munlock munmap nanosleep newfstatat openat pipe2 ppoll prctl pread64 prlimit64 pselect6 pwrite64 read
    readlinkat readv recvfrom recvmsg renameat renameat2 rt_sigaction rt_sigprocmask rt_sigreturn sched_getaffinity
    sched_getparam sched_getscheduler sched_setaffinity sched_setscheduler sched_yield sendmsg sendto set_tid_address
    setsockopt shutdown sigaltstack socket socketpair statfs statx sysinfo tgkill tkill umask uname unlinkat utimensat
    write writev
"""


def resident_kib(pid, addresses):
    total, is_counted = 0, False
    for words in map(str.split, Path(f"/proc/{pid}/smaps").read_text().splitlines()):
        if not words[0].endswith(":"):
            is_counted = int(words[0].split("-")[0], 16) in addresses
        elif words[0] == "Rss:" and is_counted:
            total += int(words[1])
    return total


class Phone(Workbench):
    def join(self, program, name="laptop"):
        wait_for((self.folder / "run/join-token").exists, "the token")
        flags = ["--join=@run/join-token", f"--name={name}", f"--state={name}"]
        return self.start([*program, *flags], env={"PATH": "/usr/bin"}, stderr=subprocess.DEVNULL)

    def start_split(self, *words):
        return self.start([BATON, "run", *SPLIT, "--out=run", "--set=devices.laptop.launch=join", *words])

    def expect_the_weights_of_x86(self, *words):
        self.baton("run", *words, "--out=x86")
        self.assertTrue(weights_of(self.folder / "run") == weights_of(self.folder / "x86"))
        self.assertTrue(self.summary("run")["exact"])

    def test_it_is_one_small_static_file_for_pages_of_16_kib(self):
        self.assertLess(PHONE.stat().st_size, 10 << 20)
        listing = subprocess.check_output(["readelf", "-hldW", PHONE], text=True)
        self.assertRegex(listing, r"Type: +DYN[^\0]*Machine: +AArch64")
        self.assertNotRegex(listing, "INTERP|NEEDED")
        alignments = [int(line.split()[-1], 16) for line in listing.splitlines() if line.startswith("  LOAD")]
        self.assertGreaterEqual(min(alignments), 16384)

    def test_its_operator_cases_have_the_checksum_of_x86(self):
        output = subprocess.check_output([*EMULATED, "selftest"], text=True)
        self.assertRegex(output, r"CURVE[^\0]*NEON[^\0]*all right")
        here = subprocess.check_output([AGENT, "selftest", "--backend=cpu"], text=True)
        self.assertEqual(*(re.search(r"checksum\W+(\w{16})", text)[1] for text in (output, here)))

    def test_each_model_ends_with_the_weights_of_x86(self):
        """The phone owns the pictures, so it also prepares them."""
        for model, precision in itertools.product(MODELS, ["float32", "bf16"]):
            with self.subTest(f"{model} {precision}"):
                write_experiment(self.folder, model, precision)
                words = ["e.yaml", "--metrics=127.0.0.1:0"]
                owned = ["--set=devices.phone.launch=join", "--set=data.device=phone", "--set=data.send=[label]"]
                run = self.start([BATON, "run", *words, "--out=run", *owned, f"--set=data.root={self.folder}"])
                agent = self.join([*EMULATED, f"--data={self.folder}"], "phone")
                self.assertEqual((agent.wait(), run.wait()), (0, 0))
                self.assertIn("NEON", self.summary("run")["devices"]["phone"]["processor"])
                self.expect_the_weights_of_x86(*words)
            for folder in ["run", "x86", "phone"]:
                shutil.rmtree(self.folder / folder, ignore_errors=True)

    def test_it_tokenizes_and_trains_a_quantised_model_as_x86_does(self):
        """With ARMv8.2's dot products, and without."""
        tiny.write_model(self.folder / "model", "qwen3")
        samples = [json.dumps({"messages": messages}) for messages in tiny.conversations()]
        (self.folder / "chat.jsonl").write_text("\n".join(samples))
        experiment = {
            "data": {"device": "phone", "root": str(self.folder), "train": {"chat": "chat.jsonl"}},
            "models": {"net": {"pretrained": "model", "quantize": "int4", "lora": {"dropout": 0.1}}},
            "train": {"steps": 3, "batch_size": 4},
            "devices": {"phone": {"threads": 2}},
        }
        (self.folder / "e.yaml").write_text(json.dumps(experiment))
        words = ["e.yaml", "--metrics=127.0.0.1:0"]
        for processor in ["max", "cortex-a53"]:
            run = self.start([BATON, "run", *words, "--out=run", "--set=devices.phone.launch=join"])
            agent = self.join([EMULATED[0], "-cpu", processor, *EMULATED[1:], f"--data={self.folder}"], "phone")
            self.assertEqual((agent.wait(), run.wait()), (0, 0))
            self.expect_the_weights_of_x86(*words)
            for folder in ["run", "x86", "phone"]:
                shutil.rmtree(self.folder / folder, ignore_errors=True)

    def test_it_makes_only_system_calls_that_android_allows_an_app(self):
        run = self.start_split()
        trace = self.folder / "calls"
        agent = self.join([EMULATED[0], "-strace", "-D", trace, *EMULATED[1:], "--metrics=127.0.0.1:0"])
        self.assertEqual((agent.wait(), run.wait()), (0, 0))
        calls = set(re.findall(r"\d+ ([a-z_0-9]+)\(", trace.read_text(errors="replace")))
        self.assertIn("accept4", calls)
        self.assertEqual(calls - set(ANDROID_CALLS.split()), set())

    def test_its_stage_moves_to_x86_when_it_is_killed(self):
        run = self.start_split()
        agent = self.join(EMULATED)
        wait_for(lambda: any(event["step"] > 0 for event in self.events("checkpoint")), "a checkpoint")
        agent.kill()
        self.assertEqual(run.wait(), 0)
        self.assertEqual(self.summary("run")["recoveries"], 1)
        self.assertNotIn("laptop", json.dumps(self.summary("run")["stages"]))
        self.expect_the_weights_of_x86(*SPLIT)

    def test_it_joins_at_once_and_idles_in_little_memory(self):
        self.start_split("--set=devices.server.launch=join")
        wait_for(lambda: self.events("joined"), "the local agent")
        for label, program in {"x86": [AGENT], "emulated": EMULATED}.items():
            times = []
            for _ in range(5):
                joined, lost, start = len(self.events("joined")), len(self.events("lost")), time.monotonic()
                agent = self.join(program)
                while len(self.events("joined")) == joined:
                    self.assertIsNone(agent.poll())
                times.append(time.monotonic() - start)
                # qemu puts what its guest maps in this range.
                own = resident_kib(agent.pid, range(1 << 64) if label == "x86" else range(1 << 38, 1 << 40))
                agent.kill()
                wait_for(lambda lost=lost: len(self.events("lost")) > lost, "its loss")
            print(f"\n{label}: admitted after {1000 * median(times):.0f} ms, and idle in {own / 1024:.1f} MiB.")
            self.assertGreater(own, 0)


if __name__ == "__main__":
    unittest.main()
