"""We read a kubeconfig as the official Python client does."""

import base64
import json
import os
import sys
from pathlib import Path

import pytest
from kubernetes.client import Configuration
from kubernetes.config import load_kube_config

from gpujob.kube.config import load_config

SERVER = "https://127.0.0.1:1"
TOKEN_REPLY = {
    "apiVersion": "client.authentication.k8s.io/v1",
    "kind": "ExecCredential",
    "status": {"token": "from-plugin"},
}
PLUGIN = {
    "apiVersion": TOKEN_REPLY["apiVersion"],
    "command": sys.executable,
    "args": ["-c", "import os; print(os.environ['REPLY'])"],
    "env": [{"name": "REPLY", "value": json.dumps(TOKEN_REPLY)}],
    "interactiveMode": "Never",
}


def inline(text):
    return base64.b64encode(text.encode()).decode()


CASES = {
    "token": ({}, {"token": "plain"}),
    "token file": ({}, {"tokenFile": "token"}),
    "basic": ({}, {"username": "ann", "password": "pass:word"}),
    "plugin": ({}, {"exec": PLUGIN}),
    "inline": (
        {"certificate-authority-data": inline("authority")},
        {"client-certificate-data": inline("certificate"), "client-key-data": inline("key")},
    ),
    "relative files": (
        {"certificate-authority": "ca"},
        {"client-certificate": "crt", "client-key": "key"},
    ),
    "server name": ({"tls-server-name": "api.internal"}, {}),
    "unverified": ({"insecure-skip-tls-verify": True}, {}),
    "trailing slash": ({"server": f"{SERVER}/prefix/"}, {}),
}


async def ours(context=None):
    config = load_config(None, context)
    credentials = await config.credentials()
    pair = credentials.certificate
    return {
        "server": config.cluster.server,
        "name": config.cluster.tls_server_name or None,
        "verify": not config.cluster.insecure_skip_tls_verify,
        "authority": config.cluster.certificate_authority_data or None,
        "certificate": pair and pair.certificate,
        "key": pair and pair.key,
        "authorization": credentials.authorization,
    }


def theirs(context=None):
    config = Configuration()
    load_kube_config(os.environ["KUBECONFIG"], context, config, persist_config=False)

    def content(path):
        return path and Path(path).read_bytes()

    return {
        "server": config.host,
        "name": config.tls_server_name,
        "verify": config.verify_ssl,
        "authority": content(config.ssl_ca_cert),
        "certificate": content(config.cert_file),
        "key": content(config.key_file),
        "authorization": next(iter(config.api_key.values()), None),
    }


@pytest.mark.parametrize(("cluster", "user"), CASES.values(), ids=CASES)
async def test_one_file_is_read_as_the_official_client_reads_it(
    cluster, user, kubeconfig, tmp_path, monkeypatch
):
    for name in ("token", "ca", "crt", "key"):
        (tmp_path / name).write_text(f"content-of-{name}")
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig({"server": SERVER} | cluster, user)))
    assert await ours() == theirs()


@pytest.mark.parametrize("context", ["first", "second"])
async def test_several_files_are_merged_as_the_official_client_merges_them(
    context, kubeconfig, monkeypatch
):
    files = [
        kubeconfig({"server": f"{SERVER}/{name}"}, {"token": name}, name)
        for name in ("first", "second")
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert await ours(context) == theirs(context)
