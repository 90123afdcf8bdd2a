"""A day in a dev box, in a namespace that enforces the restricted level."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.kubelet.jobs import jobs_on
from tests.kubelet.real import images
from tests.kubelet.real.archive import Link
from tests.kubelet.terminal import Terminal, gpujob
from tests.kubelet.test_outputs import UID, make_private_claim
from tests.sdk.remote.ssh_session import EXPECTED, SESSION, needs_ssh
from tests.support.commands import environment

pytestmark = [pytest.mark.node, needs_ssh]


def image_with_rsync():
    """Its other tools are BusyBox's, and it has no sshd, sftp-server or scp."""
    image, rsync = images.python(), Path(shutil.which("rsync"))
    image.copy([rsync])
    image.copy_libraries()
    image.files[Path("/usr/local/bin/rsync")] = Link(str(rsync))
    return image


@pytest.fixture
def jobs(real, tmp_path):
    real.load("example/rsync:1", image_with_rsync())
    with jobs_on(real) as jobs:
        make_private_claim(jobs, tmp_path / "claim")
        jobs.restrict()
        yield jobs


def test_a_box_serves_stock_tools_and_keeps_its_files_through_an_idle_suspension(
    real, jobs, folder, tmp_path
):
    code, where = folder({"sent.txt": "sent\n", "both.txt": "1\n"}), (real, jobs.namespace)
    dev = "dev", "--no-settings", "--name=box", f"--code={code}"
    flags = "--image=example/rsync:1", f"--run-as-user={UID}", "--setup=export FROM_SETUP=exported"
    started = gpujob(*where, *dev, "--detach", "--restart-in-place", *flags)
    assert started.returncode == 0, started.stderr

    result = subprocess.run(
        real.inside("timeout", "200", "env", f"--chdir={tmp_path}", "sh", "-ec", SESSION),
        env=environment(real.kubeconfig) | {"WHERE": f"-n {jobs.namespace}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert (result.stdout.splitlines(), result.returncode) == (EXPECTED, 0)

    with Terminal(*where, *dev) as shell:
        shell.type("echo pod > both.txt; echo $((6 * 7)); until cat new; do sleep 0.2; done\n")
        shell.expect("42")
        folder({"both.txt": "2\n", "new": "has arrived\n"})
        shell.expect("has arrived")
        with Terminal(*where, "ssh", "box") as ssh:
            ssh.type("stty size\n")
            ssh.expect("30 90")
            ssh.resize(40, 100)
            ssh.type("until stty size | grep ^40; do sleep 0.2; done; exit 9\n")
            ssh.expect("40 100")
            assert ssh.finish() == 9
        jobs.kubectl("patch", "gpujob/box", "--type=merge", '-p={"spec":{"idleTimeout":"1s"}}')
    # Neither the shell of that dropped terminal nor the controller's connection keeps it awake.
    jobs.status_when("box", lambda status: status.get("reason") == "Idle")

    folder({"sent.txt": "while asleep\n"})
    woken = gpujob(*where, *dev, "--idle-timeout=2h", "--", "cat both.txt sent.txt made/b")
    assert woken.stdout == "pod\nwhile asleep\necho ran\n", woken.stderr
    assert "not overwritten: both.txt" in woken.stderr
