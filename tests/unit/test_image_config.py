"""Which image a context gets, and the config file that says so."""

import pytest

from kubectl_gpudebug import release
from kubectl_gpudebug.cluster.attach.image import resolve_image
from kubectl_gpudebug.cluster.client.kubeconfig import ClusterFlags, load_context
from kubectl_gpudebug.errors import GpuDebugError
from tests.unit.image_user import V1, user  # noqa: F401

PROD = ("prod", "https://prod.example.com:6443")
SAVED = "registry.example.com/ml/gpu-debug@sha256:" + "0123456789abcdef" * 4
NEW = "registry.example.com/new@sha256:" + "f" * 64


@pytest.fixture
def prod(user):  # noqa: F811
    user.use_context(*PROD)
    user.write_config(V1)
    return user


def chosen(given=None):
    image = resolve_image(given, load_context(ClusterFlags()))
    return image.name, image.source


def test_the_flag_beats_the_variable_which_beats_the_saved_image_which_beats_the_default(prod, monkeypatch):
    monkeypatch.setattr(release, "DEFAULT_IMAGE", "example.com/default:1")
    monkeypatch.setenv("GPU_DEBUG_IMAGE", "example.com/variable:1")
    assert chosen("example.com/flag:1") == ("example.com/flag:1", "flag")
    assert chosen() == ("example.com/variable:1", "environment")
    monkeypatch.delenv("GPU_DEBUG_IMAGE")
    assert chosen() == (SAVED, "saved")
    prod.run("image", "forget")
    assert chosen() == ("example.com/default:1", "default")


def test_a_context_of_the_same_name_at_another_server_does_not_get_the_image(prod):
    prod.use_context("prod", "https://other.example.com")
    with pytest.raises(GpuDebugError, match="no debug image") as refusal:
        chosen()
    assert "https://prod.example.com:6443 is not used" in refusal.value.next_step
    prod.run("image", "set", NEW)
    assert chosen()[0] == NEW
    prod.use_context(*PROD)
    assert chosen()[0] == SAVED


def test_show_prints_the_name_and_offers_to_rebuild_an_image_of_another_release(prod):
    shown = prod.run("image", "show")
    assert shown.stdout == f"{SAVED}\n"
    assert "Release 0.0.9 built it for linux/amd64" in shown.stderr
    assert "image build --push registry.example.com/ml/gpu-debug --context prod" in shown.stderr


def test_the_monitor_gets_the_saved_image(prod):
    assert SAVED in prod.run("monitor", "manifest").stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_version_1_is_read_and_updated_with_its_comments_however_it_was_saved(prod, encoding, line_end):
    prod.write_config(V1.replace("\n", line_end), encoding)
    assert chosen()[0] == SAVED
    prod.run("image", "set", NEW)
    stale = "    release: 0.0.9\n    platforms:\n      - linux/amd64\n"
    assert prod.config.read_text() == V1.replace(SAVED, NEW).replace(stale, "")


@pytest.mark.parametrize("text", ["", "# mine", "# mine\n---\n", "version: 1\n", "version: 1\nimages:\n"])
@pytest.mark.parametrize("context", ["no", "null", "1.10", "arn:aws:eks:eu-west-1:1:cluster/a b"])
def test_any_context_can_be_saved_in_a_file_with_no_entries(prod, text, context):
    prod.write_config(text)
    prod.use_context(context)
    prod.run("image", "set", NEW)
    assert chosen()[0] == NEW
    assert ("# mine" in prod.config.read_text()) == ("# mine" in text)


def test_forgetting_one_context_keeps_the_other_and_its_comment(prod):
    prod.run("image", "forget")
    assert prod.config.read_text() == V1[: V1.index("  - context: prod")] + V1[V1.index("  # Set by hand") :]


def test_a_config_that_is_a_link_stays_one(prod):
    real = prod.config.rename(prod.folder / "dotfile")
    prod.config.symlink_to(real)
    prod.run("image", "set", NEW)
    assert prod.config.is_symlink()
    assert NEW in real.read_text()


@pytest.mark.parametrize(
    ("right", "wrong", "said"),
    [
        ("    image: registry.example.com/lab", "    imgae: registry.example.com/lab", 'line 13: unknown key "imgae"'),
        ("version: 1", "version: 2", 'line 2: version cannot be "2"'),
    ],
)
def test_a_mistake_is_named_and_the_file_is_left_alone_and_the_flag_still_works(prod, right, wrong, said):
    prod.write_config(V1.replace(right, wrong))
    with pytest.raises(GpuDebugError, match=said):
        prod.run("image", "set", NEW)
    assert prod.config.read_text() == V1.replace(right, wrong)
    assert chosen(NEW) == (NEW, "flag")
