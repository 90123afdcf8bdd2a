"""How OpenSSH itself reads the ssh plugin's config. `ssh -G` connects to nothing."""

import subprocess
from base64 import b64decode

import pytest

from tests.frameworks.install_mpi import FOLDER, SERIES
from tests.plugins.jobs import Rendered, task

pytestmark = pytest.mark.frameworks


@pytest.mark.parametrize(
    ("typed", "host", "port"),
    [
        ("demo-a-0", "demo-a-0.demo", "2222"),
        pytest.param("demo-a-99", "demo-a-99.demo", "2222", id="added-later"),
        ("demo-a-b-0", "demo-a-b-0.other", "2222"),
        ("fixed", "fixed.demo", "2222"),
        ("demo-a-0.demo", "demo-a-0.demo", "2222"),
        ("demo-a-0.demo.team.svc", "demo-a-0.demo.team.svc", "2222"),
        ("demo-a-0.example", "demo-a-0.example", "22"),
        ("stranger", "stranger", "22"),
    ],
)
def test_a_pods_name_leads_to_its_host_and_port_and_others_are_left_alone(
    tmp_path, typed, host, port
):
    tasks = [task("a"), task("a-b", subdomain="other"), task("c", hostname="fixed")]
    secret = Rendered({"ssh": ["--ssh-port=2222"]}, *tasks).object("Secret", "demo-ssh")
    (tmp_path / "config").write_bytes(b64decode(secret["data"]["config"]))
    ssh = FOLDER / SERIES[-1] / "bin" / "ssh"
    output = subprocess.check_output([ssh, "-G", "-F", tmp_path / "config", typed], text=True)
    assert {f"hostname {host}", f"port {port}"} <= set(output.splitlines())
