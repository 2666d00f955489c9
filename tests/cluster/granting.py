"""Users who hold just the roles that `doctor --rbac` prints, or those less one right."""

import secrets
from dataclasses import replace

import yaml

from kubectl_gpudebug.cluster.client.api import Api
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, load_context
from kubectl_gpudebug.cluster.client.rights import WAYS
from kubectl_gpudebug.cluster.doctor.roles import roles
from tests.bed.host import wait_for

REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
RBAC = "/apis/rbac.authorization.k8s.io/v1"


def api_as(namespace, user=None):
    return Api(load_context(ClusterFlags(namespace.name, kubeconfig=namespace.cluster.kubeconfig, as_user=user)))


class Grants:
    """`other` is the namespace of the agent's pod and of the sources."""

    def __init__(self, namespace, other):
        self._namespace, self._other = namespace, other
        self._admin = api_as(namespace)
        self._cluster_wide = []

    def printed(self, way):
        flags = ("--agent-namespace", self._other.name, "--source-namespace", self._other.name)
        text = self._namespace.plugin("doctor", "--rbac", "--for", way, *flags, check=True).stdout
        self._namespace.cluster.kubectl("apply", "--dry-run=server", "--filename", "-", input=text)
        return self._user(list(yaml.safe_load_all(text)))

    def all_but(self, way, right):
        """The same right for the whole cluster goes too, since it would stand in."""
        places = {"namespace": self._namespace.name, "agent": self._other.name, "sources": self._other.name}
        gone = {right, *(each for each in WAYS[way] if str(each) == str(right) and each.place == "cluster")}
        less = [replace(role, rights=[r for r in role.rights if r not in gone]) for role in roles(way, places)]
        return self._user([role.manifest() for role in less if role.rights])

    def remove(self):
        for path in self._cluster_wide:
            self._admin.delete(path)

    def _user(self, manifests):
        user = f"oncall-{secrets.token_hex(4)}"
        for index, role in enumerate(manifests):
            name, kind, home = f"{user}-{index}", role["kind"], role["metadata"].get("namespace")
            collection = f"{RBAC}/namespaces/{home}/role" if home else f"{RBAC}/clusterrole"
            binding = {"roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "User", "name": user}]}
            self._admin.create(f"{collection}s", role | {"metadata": {"name": name}}, dict)
            self._admin.create(f"{collection}bindings", binding | {"metadata": {"name": name}}, dict)
            self._cluster_wide += [] if home else [f"{collection}s/{name}", f"{collection}bindings/{name}"]
        api = api_as(self._namespace, user)
        for role in manifests:
            wait_for(lambda role=role: _holds(api, role), f"the roles of {user} to apply", interval_s=0.05)
        return api


def _holds(api, role):
    rule = role["rules"][0]
    resource, _, subresource = rule["resources"][0].partition("/")
    asked = {"verb": rule["verbs"][0], "group": rule["apiGroups"][0], "resource": resource, "subresource": subresource}
    asked |= {"namespace": role["metadata"].get("namespace", ""), "name": rule.get("resourceNames", [""])[0]}
    return api.create(REVIEWS, {"spec": {"resourceAttributes": asked}}, dict).body["status"]["allowed"]
