"""`image build` against stand-ins for the tools, which show only the command lines. tests/cluster runs real buildah."""

import re

import msgspec
import pytest

from kubectl_gpudebug.builder.context import assemble
from kubectl_gpudebug.cluster.attach.image_platforms import Node, platforms_of
from kubectl_gpudebug.cluster.attach.pod_watch import has_started
from kubectl_gpudebug.cluster.client.objects import Pod
from kubectl_gpudebug.config import saved_images
from kubectl_gpudebug.errors import GpuDebugError
from kubectl_gpudebug.session.client import REBUILD
from tests.unit.image_user import V1, user  # noqa: F401

REPOSITORY = "registry.example.com/ml/gpu-debug"
PUSHED, INDEX = "sha256:" + "a" * 64, "sha256:" + "b" * 64
DOCKER = f"""case "$1 $3" in
    info*) echo x86_64;;
    inspect*) echo "${{5##*-}}";;
    push*) echo "1: digest: {PUSHED} size: 1573";;
    "buildx inspect") echo "Digest:    {INDEX}";;
esac"""
PODMAN = f"""[ "$1" = info ] && echo arm64
[ "$1" = inspect ] && echo "${{5##*-}}"
for word; do [ "$last" = --digestfile ] && echo {PUSHED} > "$word"; last=$word; done; true"""


@pytest.fixture
def me(user):  # noqa: F811
    user.use_context("prod")
    return user


def build(me, *flags):
    return me.run("image", "build", *flags)


def ran(me, pattern):
    return any(re.fullmatch(pattern, command) for command in me.commands)


def test_docker_builds_and_pushes_and_the_digest_is_saved(me):
    me.install("docker", DOCKER)
    done = build(me, "--push", f"{REPOSITORY}:1")
    assert done.stdout == f"{REPOSITORY}@{PUSHED}\n"
    assert done.stderr.splitlines()[-1].startswith("  kubectl gpu-debug doctor")
    assert "the nodes' architecture is unknown: cannot reach" in done.stderr
    assert ran(me, r"docker build --platform linux/amd64 --tag \S+ --file (\S+)/debug-image/Dockerfile \1")
    assert me.commands[-1] == f"docker push {REPOSITORY}:1"
    assert [(each.image, each.platforms) for each in saved_images()] == [(done.stdout.strip(), ("linux/amd64",))]


def test_two_platforms_are_pushed_as_one_index_and_the_emulated_one_is_built_first(me):
    me.install("docker", DOCKER)
    done = build(me, "--push", REPOSITORY, "--platform", "amd64,linux/arm64")
    assert done.stdout == f"{REPOSITORY}@{INDEX}\n"
    assert "--platform linux/arm64" in me.commands[1]
    assert done.stderr.count("needs emulation") == 1
    assert ran(me, rf"docker buildx imagetools create --tag {REPOSITORY}:\S+( {REPOSITORY}@{PUSHED}){{2}}")


def test_an_image_that_came_out_for_another_architecture_is_not_pushed(me):
    me.install("docker", f'[ "$1" = inspect ] && echo amd64 && exit\n{DOCKER}')
    with pytest.raises(GpuDebugError, match="built the image for amd64, not for linux/arm64"):
        build(me, "--push", REPOSITORY, "--platform", "arm64")
    assert not ran(me, "docker push.*")


def test_a_docker_with_no_daemon_is_passed_over_unless_it_was_asked_for(me):
    me.install("docker", "echo Cannot connect to the Docker daemon >&2")
    me.install("podman", PODMAN)
    assert "Passing over docker: Cannot connect" in build(me, "--push", REPOSITORY).stderr
    assert ran(me, rf"podman push --digestfile \S+ localhost/gpu-debug:\S+ docker://{REPOSITORY}:\S+")
    with pytest.raises(GpuDebugError, match="docker does not work: Cannot connect"):
        build(me, "--builder", "docker")


@pytest.mark.parametrize(
    ("tool", "context", "command"),
    [
        ("kind", "kind-lab", r"kind load image-archive \S+ --name=lab"),
        ("minikube", "lab", r"minikube image load \S+ --profile=lab"),
    ],
)
def test_a_loaded_image_has_a_name_that_no_node_would_pull(me, tool, context, command):
    me.use_context(context)
    me.install("podman", PODMAN)
    me.install(tool)
    name = build(me, "--load", tool).stdout.strip()
    assert re.fullmatch(r"localhost/gpu-debug:\d\S+-arm64", name)
    assert ran(me, rf"podman save --output \S+ {name}")
    assert ran(me, command)
    assert saved_images()[0].image == name


def test_with_neither_flag_it_builds_and_says_what_to_do_next(me):
    me.use_context("kind-lab")
    me.install("docker", DOCKER)
    assert "image build --load kind --context kind-lab" in build(me).stderr
    assert not me.config.exists()


@pytest.mark.parametrize(
    ("step", "output", "next_step"),
    [
        ("build", "exec /bin/sh: exec format error", "qemu-user-static"),
        ("build", "ERROR: failed to resolve source metadata for debian", "--base-image"),
        ("build", "write /var/lib/docker: no space left on device", "Free about"),
        ("push", "denied: requested access to the resource is denied", "docker login registry.example.com"),
        ("push", "http: server gave HTTP response to HTTPS client", "insecure-registries"),
    ],
)
def test_a_failure_has_a_cause_and_a_next_step_and_changes_no_config(me, step, output, next_step):
    me.write_config(V1)
    me.install("docker", f'[ "$1" = {step} ] && echo "{output}" && exit 1\n{DOCKER}')
    with pytest.raises(GpuDebugError, match=f"docker could not {step} .*{output}") as failure:
        build(me, "--push", REPOSITORY)
    assert next_step in failure.value.next_step
    assert me.config.read_text() == V1


def test_a_long_failure_is_quoted_from_the_start_of_a_clause_to_its_cause(me):
    output = f"Error: pushing {'x' * 300}: checking a blob: authentication required"
    me.install("docker", f'[ "$1" = push ] && echo "{output}" && exit 1\n{DOCKER}')
    with pytest.raises(GpuDebugError) as failure:
        build(me, "--push", f"{REPOSITORY}:1")
    assert failure.value.cause == f"docker could not push {REPOSITORY}:1: ... checking a blob: authentication required"


def test_a_registry_given_as_a_url_is_told_to_drop_the_scheme(me):
    assert "without https://" in build(me, "--push", f"https://{REPOSITORY}").stderr


@pytest.mark.parametrize(
    "flags",
    [
        "--push REGISTRY/gpu-debug",
        "--push gpu-debug",
        "--push=",
        f"--push https://{REPOSITORY}",
        f"--push {REPOSITORY}@{PUSHED}",
        f"--push {REPOSITORY} --load kind",
        "--platform windows/amd64",
        "--insecure",
    ],
)
def test_wrong_usage_is_refused_before_a_builder_is_looked_for(me, flags):
    assert build(me, *flags.split()).exit_code == 2


def test_a_broken_config_or_another_clusters_context_is_refused_before_a_builder_is_looked_for(me):
    with pytest.raises(GpuDebugError, match="not one of kind's"):
        build(me, "--load", "kind")
    me.write_config("verison: 1")
    with pytest.raises(GpuDebugError, match="verison"):
        build(me, "--push", REPOSITORY)


def test_the_context_holds_only_the_recipe_and_the_package_on_the_chosen_base(tmp_path):
    assemble(tmp_path, "mirror.example.com/debian:13")
    assert {path.name for path in tmp_path.iterdir()} == {"debug-image", "kubectl_gpudebug"}
    assert (tmp_path / "kubectl_gpudebug/agent/__main__.py").exists()
    assert not {path.name for path in tmp_path.rglob("*")} & {"__pycache__", "demos"}
    bases = re.findall(r"^FROM (\S+)", (tmp_path / "debug-image/Dockerfile").read_text(), re.MULTILINE)
    assert set(bases) == {"mirror.example.com/debian:13", "python"}


def node(platform, gpus=0):
    system = dict(zip(("operatingSystem", "architecture"), platform.split("/"), strict=True))
    return msgspec.convert({"status": {"capacity": {"nvidia.com/gpu": str(gpus)}, "nodeInfo": system}}, Node)


@pytest.mark.parametrize(
    ("nodes", "platforms"),
    [
        ([node("linux/amd64"), node("linux/arm64", 1)], ("linux/arm64",)),
        ([node("linux/arm64", 1), node("linux/amd64", 8)], ("linux/amd64", "linux/arm64")),
        ([node("linux/arm64"), node("windows/amd64", 1)], ("linux/arm64",)),
        ([], ()),
    ],
)
def test_the_platforms_are_those_of_the_gpu_nodes_or_else_of_all(nodes, platforms):
    assert platforms_of(nodes).platforms == platforms


@pytest.mark.parametrize(
    ("message", "reason", "next_step"),
    [
        ("unexpected status from HEAD request: 403 Forbidden", "image-access", "log in"),
        ("failed to pull and unpack image: no match for platform in manifest: not found", "image", REBUILD),
        ("dial tcp: connection refused", "image", "check the name"),
    ],
)
def test_a_failed_pull_is_put_down_to_the_login_the_platform_or_the_name(message, reason, next_step):
    status = {"name": "debug", "state": {"waiting": {"reason": "ErrImagePull", "message": message}}}
    pod = msgspec.convert({"metadata": {}, "spec": {}, "status": {"ephemeralContainerStatuses": [status]}}, Pod)
    with pytest.raises(GpuDebugError) as failure:
        has_started(pod, "debug", REPOSITORY, "check the name", "log in")
    assert (failure.value.reason, failure.value.next_step) == (reason, next_step)
