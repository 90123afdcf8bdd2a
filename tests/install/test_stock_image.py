"""An installation with no image, as far as it shows without a kubelet."""

import base64
import io
import json
import re
import runpy
import subprocess
import sys
import sysconfig
import tarfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

import gpujob
from gpujob.install.stock_image import PYTHON_IMAGE
from gpujob.sdk.rollout import _failure
from tests.support.operator_tools import CHART

REPOSITORY = CHART.parents[1]
SCRIPT = runpy.run_path(REPOSITORY / "scripts" / "lock_controller.py")
LOCK = SCRIPT["LOCK"].read_text()


def pins(text):
    found = re.findall(r"(?m)^(\S+)==(\S+)", text)
    return {canonicalize_name(name): version for name, version in found}


def of_kind(kind, objects):
    return [each for each in objects if each["kind"] == kind]


def test_the_lock_has_what_the_controller_imports_at_the_versions_that_are_tested():
    tested, needed = pins((REPOSITORY / "constraints.txt").read_text()), {}
    for requirement in (wanted := SCRIPT["requirements"]()):
        name = canonicalize_name(requirement.name)
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            assert tested[name] in requirement.specifier
            if name not in needed:
                needed[name] = tested[name]
                wanted += map(Requirement, metadata.requires(name) or ())
    assert pins(LOCK) == needed, "run: python scripts/lock_controller.py"


def test_the_lock_holds_versions_and_hashes_alone():
    entry = r"[\w-]+==[\w.]+(?: \\\n    --hash=sha256:[0-9a-f]{64})+\n"
    assert re.fullmatch(rf"#[^:\n]*\n(?:{entry})+", LOCK)


def test_the_stock_image_is_the_dockerfiles_base():
    assert f"FROM {PYTHON_IMAGE}\n" in (REPOSITORY / "Dockerfile").read_text()


def test_what_is_sent_runs_with_the_locked_packages_alone(tmp_path):
    maps = of_kind("ConfigMap", gpujob.render_install())
    assert all(len(json.dumps(each)) < 256 << 10 for each in maps)  # For `kubectl apply`.
    archive = b"".join(base64.b64decode(each["binaryData"]["part"]) for each in maps)
    with tarfile.open(fileobj=io.BytesIO(archive)) as sent:
        sent.extractall(tmp_path, filter="data")
    assert not (tmp_path / "gpujob" / "ui").exists()
    for top in {file.parts[0] for name in pins(LOCK) for file in metadata.files(name)} - {".."}:
        (tmp_path / top).symlink_to(Path(sysconfig.get_path("purelib"), top))

    def run(*words):
        command = [sys.executable, "-S", "-m", "gpujob", *words]
        return subprocess.run(command, cwd=tmp_path, env={}, capture_output=True, text=True)

    assert run("--version").stdout.split()[-1] == metadata.version("gpujob")
    assert "cannot read the kubeconfig" in run("controller", "--kubeconfig=absent").stderr


def test_a_password_goes_into_the_secret_and_nowhere_else():
    def render(password):
        urls = {"index_url": "http://me:{}@index.invalid:81/simple", "proxy": "http://{}@p.invalid"}
        return gpujob.render_install(**{name: url.format(password) for name, url in urls.items()})

    first, second = render("one"), render("two")
    [secret] = [each for each in first if each not in second]
    assert {name: base64.b64decode(value) for name, value in secret["data"].items()} == {
        "PIP_INDEX_URL": b"http://me:one@index.invalid:81/simple",
        "PIP_PROXY": b"http://one@p.invalid",
        "PIP_TRUSTED_HOST": b"index.invalid:81",
    }
    assert secret["metadata"] == of_kind("Secret", second)[0]["metadata"]


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ({}, {"index_url": "index.invalid/simple"}, "the index must be a URL"),
        ({}, {"proxy": "http://me:pass/word@p.invalid"}, "the proxy must be a URL"),
        ({"image": "gpujob:0.1.0"}, {"index_url": "https://index.invalid"}, "an image needs no"),
    ],
)
def test_settings_that_could_not_work_are_refused(values, options, message):
    with pytest.raises(gpujob.InvalidValues, match=message):
        gpujob.render_install(values, **options)


@pytest.mark.parametrize(
    ("state", "mention"),
    [
        ({"waiting": {"reason": "ImagePullBackOff"}}, "--python-image"),
        ({"terminated": {"exitCode": 1, "message": "DO NOT MATCH THE HASHES"}}, "THE HASHES"),
        ({"waiting": {"reason": "CrashLoopBackOff"}}, "reaches no package index"),
        ({"running": {}}, None),
        ({"terminated": {"exitCode": 0}}, None),
    ],
)
def test_a_pod_that_failed_to_install_says_why_and_points_to_an_image(state, mention):
    earlier = {"terminated": {"exitCode": 1, "message": "(from versions: none)"}}
    installer = {"image": PYTHON_IMAGE, "state": state, "lastState": earlier}
    said = _failure({"status": {"initContainerStatuses": [installer]}})
    assert (mention in said and "--image" in said) if mention else not said
