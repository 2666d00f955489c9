"""`image build` with real buildah and a real registry, and what the node makes of right and wrong images."""

import json
import re
import shlex
import struct

import pytest

from kubectl_gpudebug.records.control import PROTOCOL
from tests.bed import images
from tests.bed.host import ROOT, locked, run
from tests.bed.pods import SLEEP
from tests.bed.registry import running_registry

PACKAGE = "usr/lib/python3/dist-packages/kubectl_gpudebug"


@pytest.fixture
def registry(cluster, tmp_path):
    with running_registry(cluster, tmp_path) as registry:
        yield registry
    pulled = [name for name in cluster.ctr("images", "list", "--quiet").stdout.split() if registry.host in name]
    if pulled:
        cluster.ctr("images", "remove", *pulled)


@pytest.fixture
def user(cluster, registry, tmp_path):
    """The environment of someone who has buildah, no image, and no login yet."""
    registry.write_buildah(tmp_path)
    (tmp_path / "auth.json").write_text("{}")
    return {
        "PATH": f"{tmp_path}:{cluster.env['PATH']}",
        "XDG_CONFIG_HOME": tmp_path,
        "REGISTRY_AUTH_FILE": tmp_path / "auth.json",
        "GPU_DEBUG_IMAGE": None,
    }


def build(cluster, user, *flags):
    with locked(images.STORE_LOCK):
        done = cluster.plugin("image", "build", "--builder", "buildah", *flags, env=user)
        for name in re.findall(r"--tag (\S+)", done.stderr):
            run(*images.BUILDAH, "rmi", name, check=False)
    return done


@pytest.mark.timeout(600)
def test_a_pushed_image_is_saved_by_digest_and_pulled_with_the_pods_own_secret(cluster, namespace, registry, user):
    repository = f"{registry.host}/ml/gpu-debug"
    login = f"--from-literal=.dockerconfigjson={registry.login}"
    namespace.kubectl("create", "secret", "generic", "login", "--type=kubernetes.io/dockerconfigjson", login)
    without = namespace.start_pod("without", SLEEP, gpus=0, wait=False)
    trainer = namespace.start_pod(shared_gpu=True, spec={"imagePullSecrets": [{"name": "login"}]}, wait=False)

    plain_http = build(cluster, user, "--push", repository)
    assert plain_http.returncode == 1
    assert "on the GPU nodes" in plain_http.stderr
    assert "add --insecure" in plain_http.stderr
    anonymous = build(cluster, user, "--push", repository, "--insecure")
    assert anonymous.returncode == 1
    assert f"buildah login {registry.host}" in anonymous.stderr
    assert not list(user["XDG_CONFIG_HOME"].glob("kubectl-gpu-debug/*"))

    user["REGISTRY_AUTH_FILE"].write_text(registry.login)
    pushed = build(cluster, user, "--push", repository, "--insecure")
    assert pushed.returncode == 0, pushed.stderr
    assert re.fullmatch(rf"{repository}@sha256:[0-9a-f]{{64}}\n", pushed.stdout)
    assert cluster.plugin("image", "show", env=user).stdout == pushed.stdout
    assert 50e6 < registry.size_bytes(pushed.stdout.strip()) <= 150e6

    without.wait_until_started()
    denied = namespace.plugin("attach", without.name, env=user)
    assert denied.returncode == 1
    (cause,) = re.findall("error: the registry does not let node .*", denied.stderr)
    assert cause.count(repository) == 1
    assert "only the pod's own imagePullSecrets, which cannot be changed, and this pod has none" in denied.stderr
    assert shlex.split(denied.stderr.splitlines()[-1]) == [
        *("kubectl", "gpu-debug", "attach", "without", "-n", namespace.name),
        *("--via", "node", "--agent-namespace", namespace.name, "--agent-pull-secret", "SECRET"),
    ]
    misnamed = namespace.plugin("attach", without.name, "--via", "node", "--agent-pull-secret", "logni", env=user)
    assert f'No login in namespace "{namespace.name}" let it in (tried: logni)' in misnamed.stderr

    trainer.wait_until_started()
    traced = namespace.plugin("attach", trainer.name, "--duration", "2s", "-o", "json", env=user)
    assert traced.returncode == 0, traced.stderr
    assert any(call["count"] for call in json.loads(traced.stdout)["calls"])
    assert [each["image"] for each in trainer.get()["spec"]["ephemeralContainers"]] == [pushed.stdout.strip()]


def another_protocol():
    control = (ROOT / "kubectl_gpudebug/records/control.py").read_text() + f"\nPROTOCOL = {PROTOCOL + 1}\n"
    return {f"{PACKAGE}/records/control.py": control.encode(), f"{PACKAGE}/records/.wh.__pycache__": b""}


def foreign_program():
    """For a processor that no emulator on this machine can claim."""
    return b"\x7fELF\2\1\1".ljust(16, b"\0") + struct.pack("<HHI", 2, 0xFFFE, 1).ljust(240, b"\0")


DIES_ONCE_RUNNING = b"""#!/bin/sh
if [ "$1" = wait ]; then trap 'exit 9' TERM; echo $$ > /dev/waiter; sleep 100 & wait; fi
until [ -s /dev/waiter ]; do sleep 0.1; done
echo "the container is gone" >&2; kill "$(cat /dev/waiter)"; exit 1
"""


def test_a_wrong_image_is_refused_with_the_command_that_rebuilds_it(cluster, namespace):
    pod = namespace.start_pod(command=SLEEP, gpus=0)
    debug_image = images.debug_image()
    faults = {
        "protocol": (another_protocol(), f"speaks protocol {PROTOCOL + 1}"),
        "no-agent": ({f"{PACKAGE}/.wh.agent": b""}, "No module named kubectl_gpudebug.agent"),
        "no-program": ({"usr/local/bin/.wh.gpu-debug": b""}, "the image has no gpu-debug program"),
        "dies": ({"usr/local/bin/gpu-debug": DIES_ONCE_RUNNING}, "the debug container exited with code 9"),
        "foreign": ({"usr/local/bin/gpu-debug": foreign_program()}, "not built for the architecture of node"),
    }
    for tag, (files, cause) in faults.items():
        image = images.with_files(debug_image, f"localhost/ml/wrong:{tag}", files)
        cluster.load_image(image)
        refused = namespace.plugin("attach", pod.name, "--image", image.name)
        assert refused.returncode == 1
        assert cause in refused.stderr
        assert "\n  kubectl gpu-debug image build --push localhost/ml/wrong --context test-bed\n" in refused.stderr
    assert pod.status()["state"].keys() == {"running"}
