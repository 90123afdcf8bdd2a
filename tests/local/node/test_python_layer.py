"""What a pod installs is its own, and the user's environment stays as it was."""

import importlib.metadata
import importlib.util
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.commands import documents, script

pytestmark = pytest.mark.slow

PACKAGES = Path(sysconfig.get_path("purelib"))


def wheel(folder, name, version):
    """A package of one module, which prints its version when it is run as a script."""
    path, info = folder / f"{name}-{version}-py3-none-any.whl", f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"def main(): print('{name} {version}')",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
        f"{info}/RECORD": "",
    }
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in files.items():
            archive.writestr(member, text)
    return path


def lines_of(user, *jobs):
    result = user.gpujob("run", "-f", "-", stdin=documents(*jobs))
    assert result.exit_code == 0, result.output
    return result.stdout


def test_each_pod_installs_for_itself(user, tmp_path):
    ways = ["pip install", "python -m pip install", "pip3 install --user"]
    jobs = [
        script("alpha", f"way-{n}", setup=f"{way} -q --no-index {wheel(tmp_path, 'alpha', n)}")
        for n, way in enumerate(ways)
    ]
    in_command = f"pip install -q --no-index {wheel(tmp_path, 'alpha', 3)} && alpha"
    output = lines_of(user, *jobs, script(in_command, "command"))
    assert [output.count(f"alpha {n}") for n in range(4)] == [1] * 4
    assert importlib.util.find_spec("alpha") is None
    assert "none" in lines_of(user, script("command -v alpha || echo none", "later"))


@pytest.mark.skipif(not shutil.which("uv"), reason="uv is not installed")
def test_uv_installs_for_the_pod_too(user, tmp_path):
    install = "uv pip install -q --offline --no-cache"
    own = "uv venv -q --no-cache $TMPDIR/own; . $TMPDIR/own/bin/activate"
    ways = [install, f"{install} --system", f"{own}; {install}"]
    jobs = [
        script("alpha; command -v alpha", f"way-{n}", setup=f"{way} {wheel(tmp_path, 'alpha', n)}")
        for n, way in enumerate(ways)
    ]
    output = lines_of(user, *jobs)
    assert [output.count(f"alpha {n}") for n in range(3)] == [1] * 3
    assert output.count("/own/bin/alpha") == 1


def test_the_users_scripts_see_what_the_pod_installed_and_an_upgrade_only_hides(user, tmp_path):
    """`pytest` stands for `torchrun`, whose first line also names the user's interpreter."""
    installed = importlib.metadata.version("idna")
    (tmp_path / "test_it.py").write_text("def test(): import idna; idna.main()")
    setup = f"pip install -q --no-index {wheel(tmp_path, 'idna', 99)}"
    command = f"cd {tmp_path}; PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -qs test_it.py"
    assert "idna 99" in lines_of(user, script(command, setup=setup))
    assert importlib.metadata.version("idna") == installed


@pytest.mark.skipif(not (PACKAGES / "pip").exists(), reason="this environment has no pip")
@pytest.mark.sandbox("read-only mounts")
def test_a_setup_that_goes_past_the_layer_fails_and_changes_nothing(user, tmp_path):
    setup = f"{sys.executable} -m pip install --no-index {wheel(tmp_path, 'beta', 1)}"
    result = user.gpujob("run", "-f", "-", stdin=documents(script("beta", setup=setup)))
    assert (result.exit_code, "Read-only file system" in result.output) == (1, True)
    assert not list(PACKAGES.glob("beta*"))
