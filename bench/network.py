"""Network namespaces that a script makes for itself, so that it touches none of this machine's network."""

import os
import subprocess
import sys

LISTEN = "--listen=10.77.0.1:5555"


def ip(arguments: str) -> None:
    subprocess.run(["ip", *arguments.split()], check=True)


def make_network(agents: list[str]) -> dict[str, list[str]]:
    """Starts this script again in namespaces of its own. There, each agent gets one more, behind a bridge.

    Returns the words that start a command in each agent's.
    """
    if os.getpid() != 1:
        as_root = [] if os.getuid() == 0 else ["--user", "--map-root-user"]
        own = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.execvp("unshare", ["unshare", *as_root, *own, sys.executable, *sys.argv])
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
    for command in ("link set lo up", "link add hub type bridge", "addr add 10.77.0.1/24 dev hub", "link set hub up"):
        ip(command)
    for index, name in enumerate(agents):
        ip(f"netns add {name}")
        ip(f"link add to-{name} type veth peer name wire netns {name}")
        ip(f"link set dev to-{name} master hub up")
        ip(f"-n {name} addr add 10.77.0.{index + 2}/24 dev wire")
        ip(f"-n {name} link set wire up")
    return {name: ["ip", "netns", "exec", name] for name in agents}


def shape(agent: str, rate: str) -> None:
    for side in (f"qdisc add dev to-{agent}", f"-n {agent} qdisc add dev wire"):
        subprocess.run(["tc", *f"{side} root tbf rate {rate} burst 16kb latency 200ms".split()], check=True)
