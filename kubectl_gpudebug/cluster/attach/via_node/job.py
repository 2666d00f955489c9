"""The Job that runs the agent on a target's node.

It is a Job, and not a bare pod, so that Kubernetes removes it when the client cannot. Until its container runs, a
deadline ends it. From then on the container does, by exiting when no agent has run in it for a while.
"""

from dataclasses import dataclass
from typing import Any

from kubectl_gpudebug.cluster.attach.debug_container import PRIVILEGED_ROOT, WAIT_COMMAND
from kubectl_gpudebug.cluster.attach.pod_watch import START_LIMIT_S
from kubectl_gpudebug.cluster.client.objects import collection_path

CONTAINER = "agent"
NO_DEADLINE = {"spec": {"activeDeadlineSeconds": None}}

_IDLE_S = 20
_KEPT_S = 5  # long enough for a client to read why the pod failed
_INSTANCE = "app.kubernetes.io/instance"
# The kubelet turns away a pod whose requests do not fit, and GPU nodes are often nearly full.
_RESOURCES = {"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}


@dataclass(frozen=True)
class AgentJob:
    """It does not name the target, whose owner may be able to read it."""

    name: str
    namespace: str
    node: str
    image: str
    pull_secrets: tuple[str, ...] = ()

    @property
    def collection(self) -> str:
        return collection_path("/apis/batch/v1", self.namespace, "jobs")

    @property
    def path(self) -> str:
        return f"{self.collection}/{self.name}"

    @property
    def pod_query(self) -> dict[str, str]:
        return {"labelSelector": f"{_INSTANCE}={self.name}"}

    def manifest(self) -> dict[str, Any]:
        return {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": self.name, "namespace": self.namespace, "labels": self._labels()},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": START_LIMIT_S + _IDLE_S,
                "ttlSecondsAfterFinished": _KEPT_S,
                "template": self._template(),
            },
        }

    def pod_manifest(self) -> dict[str, Any]:
        """The pod that the Job would make."""
        template = self._template()
        return {"apiVersion": "v1", "kind": "Pod", **template, "metadata": {"name": self.name, **template["metadata"]}}

    def _labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": "gpu-debug-agent", _INSTANCE: self.name}

    def _template(self) -> dict[str, Any]:
        container = {
            "name": CONTAINER,
            "image": self.image,
            "command": [*WAIT_COMMAND, "--idle", str(_IDLE_S)],
            "resources": _RESOURCES,
            "securityContext": PRIVILEGED_ROOT,
            "terminationMessagePolicy": "FallbackToLogsOnError",
        }
        secrets = [{"name": name} for name in self.pull_secrets]
        return {
            "metadata": {
                # A mesh's sidecar would keep the Job from finishing.
                "labels": {**self._labels(), "sidecar.istio.io/inject": "false"},
                "annotations": {"linkerd.io/inject": "disabled"},
            },
            "spec": {
                "nodeName": self.node,
                "hostPID": True,
                "restartPolicy": "Never",
                "automountServiceAccountToken": False,
                "enableServiceLinks": False,
                "terminationGracePeriodSeconds": 5,
                "tolerations": [{"operator": "Exists"}],
                **({"imagePullSecrets": secrets} if secrets else {}),
                "containers": [container],
            },
        }
