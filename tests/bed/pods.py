"""Namespaces and pods, as tests use them."""

import json
from pathlib import Path

from tests.bed import drivers
from tests.bed.gpus import SIMULATED, real_driver_resource
from tests.bed.host import BedError, wait_for
from tests.bed.images import WORKLOAD_IMAGE

SLEEP = ("sleep", "infinity")


def scenario(name, *arguments):
    return ("python3", "/opt/gpusim/scenarios/run.py", name, *map(str, arguments))


TRAINING = scenario("training")


def container(name="main", command=TRAINING, *, gpus=1, shared_gpu=False, driver=SIMULATED, **options):
    """A container of the workload image. Options are `limits`, `requests`, `env` and any field of its spec."""
    if driver != SIMULATED:
        resource = real_driver_resource(driver)
    else:
        resource = "nvidia.com/gpu.shared" if shared_gpu else "nvidia.com/gpu"
    limits = ({resource: gpus} if gpus else {}) | options.pop("limits", {})
    return {
        "name": name,
        "image": WORKLOAD_IMAGE,
        "command": [str(word) for word in command],
        "resources": {"limits": limits, "requests": options.pop("requests", {})},
        "env": [{"name": key, "value": str(value)} for key, value in options.pop("env", {}).items()],
        **options,
    }


def pod_manifest(name="trainer", command=TRAINING, *, labels=None, sidecars=(), spec=None, **options):
    """A pod whose first container is `container("main", command, **options)`. `spec` adds fields to the pod's."""
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels or {}},
        "spec": {
            "containers": [container("main", command, **options), *sidecars],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            **(spec or {}),
        },
    }


class Namespace:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name

    def create(self):
        # The account is made here, since no pod is admitted until it exists.
        self.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.name}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
        )

    def delete(self):
        # Pods first: the namespace's controller would leave them running for several seconds.
        self.kubectl("delete", "pods", "--all", "--now", "--wait=false")
        self.cluster.kubectl("delete", "namespace", self.name, "--wait=false")

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace", self.name, *arguments, **options)

    def get(self, *arguments):
        return self.cluster.get("--namespace", self.name, *arguments)

    def apply(self, *manifests):
        items = json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})
        self.kubectl("apply", "--server-side", "--validate=false", "--filename", "-", input=items)

    def plugin(self, *arguments, **options):
        return self.cluster.plugin(*arguments, "-n", self.name, **options)

    def start_plugin(self, *arguments, **options):
        return self.cluster.start_plugin(*arguments, "-n", self.name, **options)

    def start_pod(self, name="trainer", command=TRAINING, *, wait=True, **options):
        """Create `pod_manifest(name, command, **options)`, and wait until its containers have started."""
        if options.get("driver", SIMULATED) != SIMULATED:
            drivers.install_real(self.cluster.state, options["driver"])
        self.apply(pod_manifest(name, command, **options))
        pod = Pod(self, name)
        if wait:
            pod.wait_until_started()
        return pod


class Pod:
    def __init__(self, namespace, name):
        self.namespace = namespace
        self.name = name

    def get(self):
        return self.namespace.get("pod", self.name)

    def status(self, container="main"):
        """The status of a container, ordinary or ephemeral; empty until it has one."""
        status = self.get()["status"]
        statuses = status.get("containerStatuses", []) + status.get("ephemeralContainerStatuses", [])
        return next((each for each in statuses if each["name"] == container), {})

    def wait_until(self, condition, what, timeout_s=120.0):
        """Return the first true value of `condition(the pod as a dict)`."""
        try:
            return wait_for(lambda: condition(self.get()), f"{what} in pod {self.name}", timeout_s, interval_s=0.4)
        except BedError as error:
            raise BedError(f"{error}\n{self._describe()}") from None

    def wait_until_started(self):
        def started(pod):
            if pod["status"]["phase"] == "Failed":
                raise BedError(f"pod {self.name} failed\n{self.logs(check=False)}")
            states = [each["state"] for each in pod["status"].get("containerStatuses", [])]
            return states and not any("waiting" in state for state in states)

        self.wait_until(started, "the containers to start")

    def wait_for_log(self, text, container="main"):
        """Return the container's log once it holds `text`."""
        what = f"{text!r} in the log of {self.name}"
        return wait_for(lambda: text in (log := self.logs(container)) and log, what, interval_s=0.4)

    def logs(self, container="main", **options):
        return self.namespace.kubectl("logs", self.name, "--container", container, **options).stdout

    def exec(self, *command, container="main", **options):
        stdin = ["--stdin"] if "input" in options else []
        return self.namespace.kubectl("exec", self.name, "--container", container, *stdin, "--", *command, **options)

    def pids(self, container="main"):
        """A container's processes, oldest first, by the PIDs that the tests' own process sees."""
        container_id = self.status(container)["containerID"].rpartition("/")[2]
        found = []
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if container_id in (process / "cgroup").read_text():
                    started = int((process / "stat").read_text().rpartition(")")[2].split()[19])
                    found.append((started, int(process.name)))
            except (FileNotFoundError, ProcessLookupError):
                continue
        return [pid for _, pid in sorted(found)]

    def _describe(self):
        return self.namespace.kubectl("describe", "pod", self.name, check=False).stdout
