"""The scheduler of docs/extending.md, as the only change to a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

import gpujob
from gpujob.kube import Resource
from tests.gang.stand_ins import gone, install, only, served
from tests.support.specs import short
from tests.support.stage import open_stage
from tests.support.stand_in_crd import stand_in

GUIDE = Path(__file__).parents[2] / "docs" / "extending.md"
TEAMS = Resource("toy.example.com/v1", "Team", "teams")


async def test_one_file_adds_a_scheduler(control_plane, namespace, tmp_path):
    path, code = re.search(r"`src/(\S+)`:\n\n```python\n(.*?)```", GUIDE.read_text(), re.S).groups()
    shutil.copytree(Path(gpujob.__file__).parent, tmp_path / "gpujob")
    (tmp_path / path).write_text(code)
    command = [sys.executable, "-m", "gpujob"]
    env = os.environ | {"PYTHONPATH": str(tmp_path)}

    printed = subprocess.check_output([*command, "install", "--gang=toy", "--dry-run"], env=env)
    manifests = yaml.load_all(printed, yaml.CSafeLoader)
    rules = [rule for manifest in manifests for rule in manifest.get("rules", ())]
    assert [r["resources"] for r in rules if r["apiGroups"] == ["toy.example.com"]] == [["teams"]]

    install(control_plane, stand_in(TEAMS))
    flags = ["controller", f"--kubeconfig={control_plane.kubeconfig}", "-n", namespace]
    async with open_stage(control_plane, namespace, tmp_path) as stage:
        await served(stage.client, TEAMS)
        with subprocess.Popen([*command, *flags], env=env) as controller:
            try:
                await use_the_toy(stage)
            finally:
                controller.kill()


async def use_the_toy(stage):
    await stage.submit(short(2))
    pods = await stage.pods(2)
    team = (await only(stage, TEAMS, lambda team: team["spec"] == {"size": 2}))["metadata"]["name"]
    for pod in pods.values():
        assert pod["spec"]["schedulerName"] == "toy-scheduler"
        assert pod["metadata"]["labels"]["toy.example.com/team"] == team

    await stage.patch(TEAMS, team, {"status": {"problem": "no room for two"}})
    assert (await stage.message("no room for two"))["scheduler"] == "toy"
    await stage.edit(replicas=3)
    await only(stage, TEAMS, lambda team: team["spec"] == {"size": 3})
    await stage.edit(suspend=True)
    await gone(stage, TEAMS)
