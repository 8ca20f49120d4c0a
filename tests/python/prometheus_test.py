"""The metrics, the alerts and the dashboard's queries, with a real Prometheus."""

import json
import os
import re
import signal
import socket
import subprocess
import unittest
import urllib.error
import urllib.parse

import numpy as np
from support import BATON, ENDLESS, MARKUP, ROOT, Workbench, fetch, wait_for

# Few machines that run tests have these sensors.
SENSORS = re.compile("baton_device_(battery_ratio|temperature_celsius)")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def value_of(text, series):
    found = re.search(f"^{re.escape(series)} (.*)$", text, re.MULTILINE)
    return float(found[1]) if found else 0


class Prometheus(Workbench):
    def promtool(self, *words, text=None):
        command = ["bash", "-c", 'source scripts/setup.sh; need_prometheus; promtool "$@"', "bash", *words]
        done = subprocess.run(command, cwd=ROOT, input=text, capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)

    def test_the_configuration_and_the_rules_pass(self):
        self.promtool("check", "config", "dashboards/prometheus.yml")
        self.promtool("test", "rules", "tests/dashboards/alerts_test.yml")

    def test_every_panel_has_data_and_a_kill_fires_the_alert(self):
        _, url = self.start_run(*ENDLESS)
        port = free_port()
        settings = {"BATON_PROMETHEUS_PORT": port, "BATON_GRAFANA_PORT": free_port(), "BATON_DASHBOARD_DATA": "data"}
        self.start([ROOT / "scripts/dashboards", "run"], env=os.environ | {k: str(v) for k, v in settings.items()})

        def ask(path):
            try:
                return json.loads(fetch(f"http://127.0.0.1:{port}/api/v1/{path}"))["data"]
            except OSError:
                return {}

        def query(expression):
            return ask("query?" + urllib.parse.urlencode({"query": expression})).get("result")

        dashboard = json.loads((ROOT / "dashboards/grafana/dashboards/baton.json").read_text())
        exposed = fetch(url + "metrics")
        for target in (target for panel in dashboard["panels"] for target in panel["targets"]):
            expression = target["expr"].replace("$run", ".+").replace("$__rate_interval", "15s")
            sensor = SENSORS.search(expression)
            if not sensor or sensor[0] in exposed:
                wait_for(lambda e=expression: any(r["value"][1] != "NaN" for r in query(e) or []), expression)
        self.assertEqual({series["metric"]["device"] for series in query("baton_device_up == 1")}, {MARKUP, "server"})
        self.promtool("check", "metrics", text=fetch(url + "metrics"))
        self.assertEqual(ask("alerts")["alerts"], [])

        os.kill(self.pid_of(MARKUP), signal.SIGKILL)
        (alert,) = wait_for(lambda: [a for a in ask("alerts")["alerts"] if a["state"] == "firing"], "the alert")
        self.assertEqual((alert["labels"]["alertname"], alert["labels"]["device"]), ("BatonDeviceLost", MARKUP))
        wait_for(lambda: query("baton_recoveries_total == 1 and baton_moves_total == 1"), "the recovery")
        replayed = self.events("recovered")[0]["replayed_steps"]
        self.assertEqual(value_of(fetch(url + "metrics"), "baton_replayed_steps_total"), replayed)

    def test_the_docs_list_every_metric(self):
        _, url = self.start_run(*ENDLESS)
        listed = set(re.findall(r"`(baton_\w+)`", (ROOT / "docs/monitoring.md").read_text()))
        wait_for(lambda: "baton_link_round_trip_seconds" in fetch(url + "metrics"), "a round trip")
        wait_for(lambda: "baton_test_score" in fetch(url + "metrics"), "an evaluation")
        served = set(re.findall(r"^# TYPE (\w+)", fetch(url + "metrics"), re.MULTILINE))
        self.assertEqual(served - listed, set())
        unserved = {name for name in listed - served if not SENSORS.match(name)}
        self.assertEqual({name for name in unserved if "validation" not in name}, {"baton_privacy_epsilon"})

    def test_a_private_run_serves_its_spent_budget(self):
        np.save(self.folder / "x.npy", np.arange(640, dtype=np.float32).reshape(320, 2) / 640)
        np.save(self.folder / "y.npy", np.arange(320) % 3)
        private = ["--set=data={train: {arrays: {input: x.npy, label: y.npy}}}", "--set=privacy.dp.epsilon=8"]
        _, url = self.start_run(*ENDLESS, "--set=train.epochs=300", *private)
        self.assertTrue(0 < value_of(fetch(url + "metrics"), "baton_privacy_epsilon") <= 8)

    def test_an_agent_serves_its_own(self):
        port = free_port()
        run = ["run", "e.yaml", "--out=run", "--metrics=127.0.0.1:0", "--set=devices.server.launch=join", *ENDLESS]
        self.addCleanup(self.start([BATON, *run]).kill)
        wait_for((self.folder / "run/join-token").exists, "the token")
        agent = [f"{BATON}-agent", "--join=@run/join-token", "--name=server", "--state=state", "--memory=1GiB"]
        self.addCleanup(self.start([*agent, f"--metrics=127.0.0.1:{port}"], stderr=subprocess.DEVNULL).kill)
        wait_for(lambda: self.lines("run/metrics.jsonl"), "a step")
        url = f"http://127.0.0.1:{port}/metrics"
        for name in ("up", "computing_seconds_total", "memory_planned_bytes", "memory_used_bytes"):
            wait_for(lambda n=name: value_of(fetch(url), f'baton_device_{n}{{device="server"}}') > 0, name)
        self.assertEqual(value_of(fetch(url), 'baton_device_memory_limit_bytes{device="server"}'), 2**30)
        self.promtool("check", "metrics", text=fetch(url))

    def test_stuck_clients_hold_up_neither_training_nor_its_end(self):
        process, url = self.start_run(*ENDLESS)
        for method, path, status in (("POST", "", 405), ("GET", "join-token", 404)):
            with self.assertRaises(urllib.error.HTTPError) as refusal:
                fetch(url + path, method)
            self.assertEqual(refusal.exception.code, status)
        for request in (b"", b"GET / HTT", b"GET / HTTP/1.1\r\n\r\n") * 6:
            client = self.enterContext(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
            client.connect(("127.0.0.1", urllib.parse.urlparse(url).port))
            client.send(request)
        done = len(self.lines("run/metrics.jsonl"))
        wait_for(lambda: len(self.lines("run/metrics.jsonl")) > done + 30, "more steps")
        process.send_signal(signal.SIGINT)
        self.assertEqual(process.wait(), 130)


if __name__ == "__main__":
    unittest.main()
