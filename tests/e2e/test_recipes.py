"""The manual's pages for Slurm, a nightly job and reinforcement learning, with their examples."""

import re
import shlex

import pytest
import yaml

from gpujob.cli import main
from tests.e2e.test_guides import parse
from tests.support.commands import REPOSITORY, code_blocks, eventually, invoke

EXAMPLES = REPOSITORY / "examples"


def arguments_in(page):
    """The arguments of the one `gpujob` command in a page's shell block."""
    [block] = code_blocks(page, "sh")
    return shlex.split(block.replace("\\\n", ""))[1:]


def counterparts(title):
    """The code in the right column of one of the tables for Slurm."""
    page = (REPOSITORY / "docs/slurm.md").read_text(encoding="utf-8")
    section = page.partition(f"\n## {title}\n")[2].partition("\n## ")[0]
    cells = re.findall(r"^\|.*\|(.*)\|$", section, re.MULTILINE)[2:]
    found = [code for cell in cells for code in re.findall("`(.*?)`", cell)]
    assert len(found) >= len(cells) > 0
    return found


def test_each_counterpart_of_a_slurm_command_or_option_is_understood(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for command in counterparts("Commands"):
        parse(main, shlex.split(command)[1:])
    for flags in filter(lambda code: code.startswith("--"), counterparts("Options")):
        parse(main, ["run", *shlex.split(flags)])


def test_a_batch_script_is_refused_and_then_runs_with_the_flags(user, folder, monkeypatch):
    [script] = code_blocks("slurm.md", "bash")
    variables = counterparts("Variables")
    monkeypatch.chdir(folder({"job.sh": f"{script}printenv {' '.join(variables)}\n"}))
    refused = user.gpujob("run", "--image=example/torch:2", "--", "bash", "job.sh")
    assert "add --replicas 2 --gpus 1" in refused.stderr

    result = user.gpujob(*arguments_in("slurm.md"))
    assert result.exit_code == 0, result.stderr  # printenv fails if a variable is not set.
    assert "[worker-1] node 1 of 2" in result.stdout


def test_the_nightly_command_submits_a_job_with_the_rights_of_its_account(user, monkeypatch):
    file = EXAMPLES / "nightly/cronjob.yaml"
    [shown] = code_blocks("nightly.md", "yaml")
    assert file.read_text().endswith(shown)
    user.kubectl("apply", "-f", str(file))

    pod = yaml.safe_load(shown)["spec"]["jobTemplate"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable["value"])
    account = f"system:serviceaccount:{user.namespace}:{pod['serviceAccountName']}"
    kubeconfig = user.through(user.cluster.kubeconfig, user=account)
    _gpujob, *arguments = container["command"] + container["args"]

    def submit():
        result = invoke(kubeconfig, *arguments)
        is_early = "forbidden" in result.stderr.lower()  # A new role takes a moment to count.
        return None if is_early else result

    result = eventually(submit)
    assert result.exit_code == 0, result.stderr
    assert "Warning" not in result.stderr
    name = result.stdout.strip().partition("/")[2]
    assert re.fullmatch(r"evaluate-\w{5}", name)
    assert user.job(name)["spec"]["command"] == ["python", "evaluate.py"]
    assert name in user.gpujob("list", "--history", "--user", "nightly").stdout


@pytest.mark.slow
def test_the_trainer_and_a_rollout_server_fail_separately(user, monkeypatch):
    monkeypatch.chdir(EXAMPLES / "reinforcement")
    [shown] = code_blocks("reinforcement.md", "yaml")
    assert (EXAMPLES / "reinforcement/job.yaml").read_text().endswith(shown)

    result = user.gpujob(*arguments_in("reinforcement.md"))
    assert result.exit_code == 0, result.stderr
    status = user.job("rl")["status"]
    assert {failure["pod"] for failure in status["failures"]} == {"rl-trainer-0", "rl-rollout-0"}
    assert (status["attempt"], status["retryCount"]) == (0, 2)
    assert "[trainer-0] starting after step 4" in result.stdout
    assert result.stdout.count("[rollout-1] serving") == 1
