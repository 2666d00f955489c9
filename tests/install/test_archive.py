import json
import re

import pytest

from kubectl_gpudebug import __version__
from kubectl_gpudebug.builder.context import BASE_IMAGE, assemble
from release.runtime import PACKAGES
from tests.bed.host import fingerprint, run
from tests.install.contents import assert_complete
from tests.install.krew import installed_archive

pytestmark = pytest.mark.timeout(900)

IMPORT_THE_CLIENT = """
import importlib, pkgutil, ssl
for part in ("analysis", "builder", "cluster", "commands", "session", "views"):
    package = importlib.import_module(f"kubectl_gpudebug.{part}")
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        importlib.import_module(module.name)
print(ssl.create_default_context().cert_store_stats()["x509_ca"], ssl.get_default_verify_paths().openssl_cafile)
"""


@pytest.fixture(scope="module")
def krew(tmp_path_factory):
    return installed_archive(tmp_path_factory)


def test_the_archive_holds_the_whole_plugin_and_needs_no_python_on_path(krew, tmp_path):
    assert_complete(krew.store / "python" / PACKAGES / "kubectl_gpudebug", krew.run, tmp_path)


def test_every_part_of_the_client_imports_and_tls_trusts_the_systems_authorities_alone(krew):
    authorities, built_in_file = run(krew.python, "-c", IMPORT_THE_CLIENT, env={}).stdout.split()

    assert int(authorities) > 0
    assert built_in_file.startswith("/dev/null/")


def test_the_users_python_settings_reach_neither_the_plugin_nor_the_copy_that_top_starts(krew, tmp_path):
    (tmp_path / "typer.py").write_text("raise SystemExit('the wrong typer')")
    hostile = {"PYTHONPATH": str(tmp_path), "PYTHONHOME": str(tmp_path)}
    (tmp_path / "relative").symlink_to(krew.plugin)
    (tmp_path / "link").symlink_to("relative")

    for command in (["./link"], [krew.python, "-P", "-m", "kubectl_gpudebug"]):
        assert __version__ in run(*command, "--version", env=hostile, cwd=tmp_path).stdout


def test_a_credential_plugin_gets_the_users_environment(krew, tmp_path):
    login = {"apiVersion": "client.authentication.k8s.io/v1", "command": "/bin/sh", "interactiveMode": "Never"}
    login["args"] = ["-c", f"/usr/bin/env > {tmp_path}/seen; exit 1"]
    kubeconfig = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [{"name": "u", "user": {"exec": login}}],
    }
    (tmp_path / "config").write_text(json.dumps(kubeconfig))
    given = {"KUBECONFIG": str(tmp_path / "config"), "PYTHONPATH": "/theirs", "LANG": "C.UTF-8"}

    assert "credential plugin" in krew.run("top", "--once", env=given, check=False).stderr

    seen = dict(line.split("=", 1) for line in (tmp_path / "seen").read_text().splitlines())
    assert given.items() <= seen.items()
    from_shell_or_system = {"PWD", "OLDPWD", "SHLVL", "_", "__CF_USER_TEXT_ENCODING"}
    assert set(seen) - set(given) - from_shell_or_system == {"PATH", "HOME", "KUBERNETES_EXEC_INFO"}


def test_the_images_build_context_is_the_same_as_from_the_checkout(krew, tmp_path):
    write = "import pathlib, kubectl_gpudebug.builder.context as c; c.assemble(pathlib.Path('a/context'), c.BASE_IMAGE)"
    run(krew.python, "-c", write, env={}, cwd=tmp_path)
    assemble(tmp_path / "b/context", BASE_IMAGE)

    assert fingerprint(tmp_path / "a/context") == fingerprint(tmp_path / "b/context")


def test_each_bundled_package_comes_with_its_licence(krew):
    licensed = {folder.name.lower() for folder in (krew.store / "licenses").iterdir() if any(folder.iterdir())}
    wheels = [path.stem.lower() for path in (krew.store / "python" / PACKAGES).glob("*.dist-info")]

    assert {re.sub("[_.]", "-", name) for name in wheels} <= {re.sub("[_.]", "-", name) for name in licensed}
    assert {"python", "openssl", "libffi", "textual"} <= {name.rpartition("-")[0] for name in licensed}
    assert not list(krew.store.rglob("libreadline*")), "it is under the GPL"
