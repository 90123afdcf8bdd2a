"""When new code calls for `setup` to run again."""

import pytest

import gpujob
from gpujob.api.job import Job
from gpujob.sdk.jobs.code_changes import why_set_up_again

PIP = "pip install -r deps/gpu.txt"


@pytest.mark.parametrize(
    ("command", "setup", "changed", "why"),
    [
        ("python train.py", PIP, "train.py block.py deps/cpu.txt notes/lock", ""),
        ("python train.py", PIP, "train.py deps/gpu.txt", "deps/gpu.txt changed"),
        ("python train.py", "sh ./install.sh", "install.sh", "install.sh changed"),
        ("python train.py", PIP, "a/poetry.lock setup.py", "a/poetry.lock and setup.py changed"),
        ("python train.py", None, "requirements.txt", ""),
        ("uv run train.py", None, "uv.lock", "uv.lock changed"),
        ("python train.py", "pip install -e . -r ./deps.txt", "lib.py", ""),
        ("python train.py", "pip install -q '.[gpu]'", "lib.py", "setup installed a copy"),
        ("python train.py", "pip install ./lib", "lib/a.py", "setup installed a copy"),
    ],
)
def test_setup_runs_again_only_for_changes_that_it_depends_on(
    tmp_path, command, setup, changed, why
):
    (tmp_path / "train.py").touch()
    job = Job(gpujob.job(command.split(), code=tmp_path, setup=setup))
    assert why_set_up_again(job, set(changed.split())).removesuffix(" of the old code") == why
