"""`gpujob dev` on the local cluster. tests/kubelet has it with ssh and an idle suspension."""

import json
import socket
import socketserver
import threading
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
import yaml

import gpujob
from tests.kubelet.terminal import Terminal
from tests.support.cluster import Cluster
from tests.support.commands import eventually


class Network(socketserver.ThreadingTCPServer):
    """The way to the API server, which a test can cut."""

    daemon_threads = True

    def __init__(self, kubeconfig):
        super().__init__(("127.0.0.1", 0), None)
        url = urlsplit(yaml.safe_load(kubeconfig.read_text())["clusters"][0]["cluster"]["server"])
        self._upstream, self._sockets, self.is_up = (url.hostname, url.port), [], True
        self.url = f"https://127.0.0.1:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, near, _):
        if self.is_up:
            with socket.create_connection(self._upstream) as far:
                self._sockets += near, far
                threading.Thread(target=self._carry, args=(far, near), daemon=True).start()
                self._carry(near, far)

    def _carry(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)

    def cut(self):
        self.is_up = False
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


@pytest.mark.slow
def test_a_box_keeps_its_folder_whatever_else_changes(client, folder, monkeypatch):
    def run(text, rank=0):
        return client.exec(box, ["sh", "-c", text], rank=rank).stdout.decode()

    monkeypatch.setenv("GPUJOB_USER", "Ada L.")
    monkeypatch.chdir(folder({"needs.txt": "typo", "train.py": "1"}))
    setup = "mkdir busy; sleep 0.3; rmdir busy; grep -v typo needs.txt"  # Pods take turns.
    options = {"code": ".", "setup": setup, "replicas": 2, "plugins": ["pytorch"]}
    options["secret_env"] = {"TOKEN": "old"}
    box = client.dev(**options)
    assert (box.name, box.spec.idle_timeout) == ("dev-ada-l-my-project", "2h")
    with pytest.raises(gpujob.JobFailed, match="SetupFailed"), client.sync(box):
        pass

    folder({"needs.txt": "mended"})
    with client.sync(box := client.dev()):
        folder({"train.py": "2"})
        eventually(lambda: run("cat train.py; echo $RANK", rank=1) == "21\n")
        run("echo pod > train.py; echo model > model.pt")
    rejoined = client.dev(**options, idle_timeout="3h")
    assert (rejoined.spec.run, rejoined.spec.idle_timeout) == (box.spec.run, "3h")

    with pytest.raises(gpujob.ActionRefused, match=r"another --env, --secret.*, --gpus\. Leave"):
        client.dev(gpus=1, secret_env={"TOKEN": "new"})
    with pytest.raises(gpujob.ActionRefused, match="in step with another folder"):
        client.dev(name=box.name, code=folder({"other/a.py": ""}) / "other")
    with pytest.raises(gpujob.ActionRefused, match="it is a dev box"):
        client.restart(box, code=".")

    client.wait(client.suspend(box), until="Suspended")
    folder({"train.py": "3"})
    with client.sync(box := client.dev(gpus=1, replicas=1, secret_env={"TOKEN": "new"})) as sync:
        assert sync.conflicts == ("train.py",)
        assert run("cat train.py model.pt; echo $TOKEN") == "pod\nmodel\nnew\n"
    folder().rename(folder().with_name("moved"))  # As if that path were on another machine.
    with pytest.raises(gpujob.ActionRefused, match="in step with another folder"):
        client.dev(code=folder({"a.py": ""}))
    client.delete(box)
    assert {"model.pt", "train.py"} <= {file.path for file in client.outputs(box.name)}


@pytest.mark.slow
def test_a_session_outlasts_a_lost_connection(user, folder):
    code = folder({"a.txt": "first\n"})
    with Network(user.kubeconfig) as network:
        cluster = Cluster(user.through(user.kubeconfig, server=network.url))
        flags = "--no-settings", "--name=box", f"--code={code}", "--no-outputs", "--env=SHELL=sh"
        with Terminal(cluster, user.namespace, "dev", *flags) as terminal:
            terminal.type("cat a.txt\n")
            terminal.expect("first")
            network.cut()
            terminal.expect("The shell was cut off")
            folder({"a.txt": "second\n"})
            network.is_up = True
            terminal.expect("box is ready")
            terminal.type("cat a.txt; exit 4\n")
            terminal.expect("second")
            assert terminal.finish() == 4
    assert "box is still there." in terminal.screen


def test_a_projects_settings_apply_but_for_those_of_its_runs(user, folder, monkeypatch):
    settings = {"name": "train", "gpus": 1, "replace": True, "stall-timeout": "5m", "code": "."}
    lines = (f"{key} = {json.dumps(value)}" for key, value in settings.items())
    monkeypatch.chdir(folder({"pyproject.toml": "\n".join(["[tool.gpujob]", *lines])}))
    result = user.gpujob("dev", "--dry-run")
    job = yaml.safe_load(result.stdout)
    assert job["metadata"]["name"].startswith("dev-")
    assert (job["spec"]["gpus"], job["spec"].get("stallTimeout")) == (1, None)
    assert "Not for dev, in pyproject.toml: name, replace, stall-timeout" in result.stderr


def test_an_ordinary_job_is_not_taken_over(user, client):
    client.submit(gpujob.job(["true"], name="train", suspend=True))
    for flags in (), ("--replace",):
        assert "train is no dev box" in user.gpujob("dev", "--name=train", *flags).stderr
