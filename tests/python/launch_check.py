"""Runs through a real sshd and a real Slurm. scripts/launch-check runs this in namespaces of its own."""

import json
import os
import shutil
import signal
import socket
import subprocess
import unittest
from pathlib import Path

from support import BATON, ENDLESS, MARKUP, Workbench, wait_for

SLURM = """ClusterName=check
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=/run/munge.socket,cred_expire=5
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
MpiDefault=none
GresTypes=gpu
MailProg=/bin/true
StateSaveLocation={0}
SlurmdSpoolDir={0}/spool
SlurmctldPidFile={0}/slurmctld.pid
SlurmdPidFile={0}/slurmd.pid
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=2000 Gres=gpu:2
PartitionName=all Nodes=localhost Default=YES
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Launched(Workbench):
    def device(self, **keys):
        return f"--set=devices.{MARKUP}={json.dumps(keys)}"

    def expect_local_weights(self, *words):
        self.train("local", *words)
        self.assertEqual(*((self.folder / out / "net.safetensors").read_bytes() for out in ("run", "local")))

    def expect_no_agent_left(self):
        wait_for(
            lambda: not any(Path(f"/proc/{event['pid']}").exists() for event in self.events("joined")), "their end"
        )


class Ssh(Launched):
    def setUp(self):
        super().setUp()
        os.makedirs("/run/sshd", exist_ok=True)
        for key in ("host", "user", "stranger"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        (self.folder / "known").write_text("[127.0.0.1]:2222 " + (self.folder / "host.pub").read_text())
        options = [
            "ListenAddress=127.0.0.1:2222",
            f"AuthorizedKeysFile={self.folder}/user.pub",
            "StrictModes=no",
            "UsePAM=yes",
            "AcceptEnv=XDG_STATE_HOME",
        ]
        self.start([shutil.which("sshd"), "-D", "-f/dev/null", f"-h{self.folder}/host", *(f"-o{o}" for o in options)])
        wait_for(lambda: is_listening(2222), "sshd")

    def far(self, key="user", **more):
        options = ["-F/dev/null", "-p2222", f"-i{self.folder}/{key}", f"-oUserKnownHostsFile={self.folder}/known"]
        keys = {"agent": str(Path(BATON).with_name("baton-agent")), "flags": ["--state", f"{self.folder}/it's $HOME"]}
        return self.device(launch="ssh", host="127.0.0.1", options=options, **(keys | more))

    def test_it_trains(self):
        self.train("run", self.far())
        self.expect_local_weights()
        self.assertTrue((self.folder / "it's $HOME/key").exists())
        self.expect_no_agent_left()

    def test_no_command_line_has_the_token_and_the_agent_ends_with_a_killed_orchestrator(self):
        run, _ = self.start_run(self.far(), *ENDLESS)
        token = (self.folder / "run/join-token").read_text().strip()
        self.assertNotIn(token, output("ps", "-eww", "-o", "args"))
        run.kill()
        self.expect_no_agent_left()

    def test_twenty_devices_on_one_host_all_get_in(self):
        os.environ["XDG_STATE_HOME"] = str(self.folder / "state")
        far = json.loads(self.far(flags=["--threads", "1"], count=20).split("=", 2)[2])
        far["options"].append("-oSendEnv=XDG_STATE_HOME")
        self.start_run(f"--set=devices.spare={json.dumps(far)}", *ENDLESS)
        wait_for(lambda: len({event["device"] for event in self.events("joined")}) == 22, "all devices")

    def test_a_refused_key_and_a_missing_agent_are_named(self):
        self.assertRegex(self.train("a", self.far("stranger"), status=1), "Permission denied.*without a question")
        self.assertRegex(self.train("b", self.far(agent="/nowhere"), status=1), "/nowhere.*'agent' names")


class Slurm(Launched):
    def setUp(self):
        super().setUp()
        (self.folder / "slurm.conf").write_text(SLURM.format(self.folder))
        # Slurm only counts its GPUs, so any device files stand in for them.
        (self.folder / "gres.conf").write_text("Name=gpu File=/dev/zero\nName=gpu File=/dev/full\n")
        os.environ["SLURM_CONF"] = str(self.folder / "slurm.conf")
        (self.folder / "munge.key").write_bytes(os.urandom(128))
        files = [f"--{kind}-file={self.folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
        self.start(
            ["munged", "--foreground", "--force", "--socket=/run/munge.socket", *files], stderr=subprocess.DEVNULL
        )
        wait_for(Path("/run/munge.socket").exists, "munged")
        self.start(["slurmctld", "-D"], stderr=subprocess.DEVNULL)
        wait_for(lambda: is_listening(6817), "slurmctld")
        self.start(["slurmd", "-D"], stderr=subprocess.DEVNULL)
        wait_for(lambda: output("sinfo", "-ho%t") == "idle", "an idle node")

    def train_inside(self, *allocation):
        devices = [self.device(launch="slurm", threads=1), "--set=devices.server.launch=slurm"]
        command = [*allocation, BATON, "run", "e.yaml", "--out=run", "--metrics=127.0.0.1:0", *devices]
        self.assertEqual(self.start(command, stderr=subprocess.DEVNULL).wait(timeout=60), 0)
        self.expect_local_weights()

    def test_steps_inside_an_allocation(self):
        self.train_inside("salloc", "--ntasks=2", "--mem=1000")

    def test_steps_share_out_the_gpus_of_their_job(self):
        self.train_inside("salloc", "--ntasks=2", "--mem=1000", "--gpus=2")

    def test_a_step_goes_without_a_gpu_if_there_are_too_few(self):
        self.train_inside("salloc", "--ntasks=2", "--mem=1000", "--gpus=1")

    def test_steps_beside_an_orchestrator_that_is_a_step(self):
        self.train_inside("srun", "--ntasks=1", "--cpus-per-task=2", "--mem=1000", "--gpus=2")

    def test_a_requeued_job_rejoins_and_a_cancelled_one_does_not_end_the_run(self):
        words = [self.device(launch="slurm", threads=1), *ENDLESS]
        run, _ = self.start_run(*words)
        job = output("squeue", "-ho%i")
        output("scontrol", "requeue", job)
        wait_for(lambda: len(self.events("planned")) >= 3, "the job's return")
        self.assertEqual([len(event["stages"]) for event in self.events("planned")], [2, 1, 2])
        output("scancel", job)
        wait_for(lambda: len(self.events("planned")) >= 4, "a plan without it")
        run.send_signal(signal.SIGINT)
        self.assertEqual(run.wait(), 130)
        steps = f"--set=train.steps={self.summary('run')['steps'] + 20}"
        self.train("run", *words, steps, "--resume")
        self.expect_local_weights(ENDLESS[0], steps)
        wait_for(lambda: not output("squeue", "-h"), "an empty queue")

    def test_a_refused_job_is_named(self):
        said = self.train("run", self.device(launch="slurm", options=["--partition=big"]), status=1)
        self.assertRegex(said, "invalid partition.*big.*sinfo")


if __name__ == "__main__":
    unittest.main()
