"""A command that starts with `uv run`, with the real uv and no network."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import gpujob
from gpujob.inpod.launch import Launch
from tests.inpod.pods import BOOTSTRAP, until

UV = Path(sys.executable).with_name("uv")
PROJECT = """
[project]
name = "trainer"
version = "1"
requires-python = ">=3.9"
dependencies = ["library"]
optional-dependencies.more = ["optional"]

[tool.uv]
required-version = ">= 0.5, < 99"
no-index = true
find-links = ["wheels"]
"""
SHOW = """
import importlib.util, json, os, sys
found = [name for name in ("library", "optional", "other") if importlib.util.find_spec(name)]
print(json.dumps([found, sys.argv[1:], os.getppid()]))
"""


def write_wheel(folder, name, version, files):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        for path, text in files.items():
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100755 << 16
            wheel.writestr(entry, text)


@pytest.fixture
def env(tmp_path):
    return {
        "PATH": f"{UV.parent}:/usr/bin:/bin",
        "HOME": str(tmp_path),
        "UV_OFFLINE": "1",
        "UV_PYTHON": str(Path(sys.executable).resolve()),
    }


@pytest.fixture
def project(tmp_path, env, start_pod):
    folder = tmp_path / "code"  # That of `start_pod`.
    (folder / "wheels").mkdir()
    for name in ("library", "optional", "other"):
        write_wheel(folder / "wheels", name, 1, {f"{name}.py": "import os; importer = os.getpid()"})
    (folder / "pyproject.toml").write_text(PROJECT)
    (folder / "show.py").write_text(SHOW)
    subprocess.run([UV, "lock", "--quiet"], cwd=folder, env=env, check=True)
    return folder


@pytest.fixture
def run(project, env, tmp_path):
    def run(*words, shell="sh", **more):
        if not shutil.which(shell.split()[0]):
            pytest.skip(f"{shell} is not installed")
        launch = Launch(scratch=str(tmp_path / "scratch"), is_uv_run=True)
        command = [*shell.split(), BOOTSTRAP.with_suffix(".sh"), "uv", "run", *words]
        variables = env | launch.variables() | more
        return subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)

    return run


def shown(ran):
    assert (ran.returncode, ran.stderr) == (0, ""), ran.stdout
    return json.loads(ran.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("shell", "words", "extra"),
    [
        ("dash", "python show.py", []),
        ("bash", "--locked --extra more show.py", ["optional"]),
        ("busybox sh", "--extra=more -q -m show", ["optional"]),
        ("dash", "--with other -- python show.py", ["other"]),
        ("bash --posix", "--directory wheels python ../show.py", []),
    ],
)
def test_the_command_takes_the_place_of_uv_in_its_environment(run, project, shell, words, extra):
    arguments = ["-m", "a b", "", "--", "$HOME"]
    ran = run(*words.split(), *arguments, shell=shell)
    assert shown(ran) == [["library", *extra], arguments, os.getpid()]
    assert not (project / ".venv").exists()


def test_a_script_that_lists_its_own_dependencies_is_left_to_uv(run, project):
    (project / "own.py").write_text(f'# /// script\n# dependencies = ["other"]\n# ///\n{SHOW}')
    assert shown(run("-q", "own.py"))[0] == ["other"]


def test_an_image_without_uv_gets_the_version_that_the_project_allows(run, tmp_path):
    (programs := tmp_path / "bin").mkdir()
    (programs / "python3").write_text(f'#!/bin/sh\nexec "{sys.executable}" "$@"')
    (programs / "python3").chmod(0o755)
    write_wheel(tmp_path, "uv", "0.9", {"uv-0.9.data/scripts/uv": f'#!/bin/sh\nexec "{UV}" "$@"'})
    write_wheel(tmp_path, "uv", "99", {})
    pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path), "PIP_CONFIG_FILE": os.devnull}
    ran = run("show.py", PATH=f"{programs}:/usr/bin:/bin", **pip)
    assert shown(ran)[0] == ["library"]


@pytest.mark.parametrize("is_reached", [True, False])
def test_an_image_without_pip_runs_uvs_own_installer(run, tmp_path, is_reached):
    installer = f'mkdir "$UV_UNMANAGED_INSTALL"; ln -s "{UV}" "$UV_UNMANAGED_INSTALL"'
    curl = f"echo '{installer}'" if is_reached else "exit 6"
    (programs := tmp_path / "bin").mkdir()
    for name, text in {"python3": "exit 1", "python": "exit 1", "curl": curl}.items():
        (programs / name).write_text(f"#!/bin/sh\n{text}")
        (programs / name).chmod(0o755)
    ran = run("show.py", PATH=f"{programs}:/usr/bin:/bin")
    assert shown(ran)[0] == ["library"] if is_reached else "cannot get uv" in ran.stdout


def test_an_environment_that_cannot_be_built_fails_as_setup_does(run):
    ran = run("--extra", "absent", "show.py")
    assert ran.returncode == 1
    assert "absent" in ran.stdout
    assert ran.stdout.endswith("gpujob: failed_step=setup\n")


def test_attempts_share_one_environment_and_one_standby(start_pod, project, env, tmp_path):
    script = "import library, os, sys; print('imported by', library.importer, os.getppid())"
    pod = start_pod(
        {"train.py": f"{script}; sys.exit(1)"},
        *("uv", "run", "train.py"),
        env=env,
        preload=["library"],
        setup="true",
        is_uv_run=True,
        scratch=str(tmp_path / "scratch"),
        own_folders=[str(tmp_path / "scratch")],
    )
    for attempt in (0, 1):
        pod.order(attempt)
        until(lambda: pod.failures(attempt))  # noqa: B023
    first, second = (line.split()[2:] for line in pod.log.splitlines() if "imported by" in line)
    assert first == second == [first[0]] * 2
    assert pod.log.count("Creating virtual environment") == 1


def test_only_a_job_with_code_has_its_uv_run_prepared(tmp_path):
    (tmp_path / "uv.lock").touch()

    def is_prepared(*command, **fields):
        *_, pod = gpujob.render(gpujob.job(command, name="job", **fields))
        variables = {e["name"]: e.get("value", "") for e in pod["spec"]["containers"][0]["env"]}
        return Launch.take_from(variables).is_uv_run

    assert is_prepared("uv", "run", "train.py", code=tmp_path)
    assert not is_prepared("uv", "run", "train.py", setup="true")
    assert not is_prepared("uv", "sync", code=tmp_path)
