"""A real Prometheus inside the cluster's network namespace, and the dashboard's queries as Grafana would send them."""

import contextlib
import json
import re
import subprocess
from urllib.parse import urlencode

from tests.bed.host import run, wait_for
from tests.bed.tools import prometheus_program, search_path


def promtool(*arguments, **options):
    return run(prometheus_program("promtool"), *arguments, **options)


def dashboard_queries(dashboard, namespace=".+", pod=".+", rate_interval="1m"):
    """Each panel's query by its title, with the variables filled in."""
    values = {"namespace": namespace, "pod": pod, "__rate_interval": rate_interval}
    return {
        panel["title"]: re.sub(r"\$([a-z_]+)", lambda variable: values[variable[1]], target["expr"])
        for panel in dashboard["panels"]
        for target in panel.get("targets", ())
    }


class Prometheus:
    def __init__(self, in_network, address):
        self._in_network = in_network
        self._address = address

    def get(self, path, **query):
        request = f"GET /api/v1/{path}?{urlencode(query)} HTTP/1.0\r\n\r\n"
        # Prometheus drops a query when the client closes its half of the connection.
        response = run(
            *self._in_network, "socat", "-t", "30", "-", f"TCP:{self._address},shut-none", input=request
        ).stdout
        answer = json.loads(response.partition("\n\n")[2])
        assert answer["status"] == "success", answer
        return answer["data"]

    def query(self, expression):
        """Pairs of labels and value."""
        return [(each["metric"], float(each["value"][1])) for each in self.get("query", query=expression)["result"]]


@contextlib.contextmanager
def running_prometheus(cluster, folder, scrape_configs, rule_file):
    every_second = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config = {"global": every_second, "rule_files": [str(rule_file)], "scrape_configs": scrape_configs}
    (folder / "prometheus.yml").write_text(json.dumps(config))
    in_network = ["nsenter", "--target", cluster.state.node_pid.read_text(), "--net", "--"]
    flags = [
        f"--config.file={folder}/prometheus.yml",
        f"--storage.tsdb.path={folder}/data",
        "--web.listen-address=127.0.0.1:0",
    ]
    log = folder / "prometheus.log"
    command = [*in_network, prometheus_program("prometheus"), *flags]
    with log.open("w") as output, subprocess.Popen(command, stderr=output, env={"PATH": search_path()}) as process:
        try:
            wait_for(lambda: process.poll() is not None or "ready to receive" in log.read_text(), "Prometheus")
            assert process.poll() is None, log.read_text()
            yield Prometheus(in_network, re.search(r'"Listening on".* address=(\S+)', log.read_text())[1])
        finally:
            process.kill()
