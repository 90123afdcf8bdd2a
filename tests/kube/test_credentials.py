"""Finding a cluster and proving who we are."""

import asyncio
import base64
import json
import os
import sys
import time

import pytest
from aiohttp import web

from gpujob.kube import (
    PODS,
    ConfigError,
    Forbidden,
    Resource,
    Unauthorized,
    Unreachable,
    config,
    connect,
    exec_plugin,
)

REVIEWS = Resource("authentication.k8s.io/v1", "SelfSubjectReview", "selfsubjectreviews", False)


async def whoami(**options):
    async with connect(**options) as client:
        return (await client.create(REVIEWS, {}))["status"]["userInfo"]


@pytest.fixture
def token(control_plane, namespace):
    return control_plane.kubectl("create", "token", "default", "-n", namespace).stdout


@pytest.fixture
async def echo(serve):
    """A cluster that answers with the credentials it was sent, unless they are revoked."""

    async def handler(request):
        authorization = request.headers.get("Authorization", "")
        return web.json_response(authorization, status=401 if "revoked" in authorization else 200)

    return await serve(handler)


async def sent_by(client):
    return await client.get(PODS, "a", into=str)


def plugin(script, **options):
    command = {"command": sys.executable, "args": ["-c", script], "interactiveMode": "Never"}
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", **command, **options}}


def printing(**status):
    return plugin(f"print({json.dumps({'status': status})!r})")


async def test_files_are_found_beside_the_kubeconfig(admin, kubeconfig, tmp_path):
    cluster, user = admin
    for section in (cluster, user):
        for key in [key for key in section if key.endswith("-data")]:
            (tmp_path / f"{key}.pem").write_bytes(base64.b64decode(section.pop(key)))
            section[key.removesuffix("-data")] = f"{key}.pem"
    assert (await whoami(kubeconfig=kubeconfig(cluster, user)))["username"] == "gpujob-admin"


async def test_a_token_is_accepted_limited_or_refused(admin, kubeconfig, token, namespace):
    path = kubeconfig(admin[0], {"token": token})
    async with connect(kubeconfig=path) as client:
        with pytest.raises(Forbidden, match=f"system:serviceaccount:{namespace}:default"):
            await client.list(PODS)
    with pytest.raises(Unauthorized, match="log in again"):
        await whoami(kubeconfig=kubeconfig(admin[0], {"token": "wrong"}))


async def test_impersonation_sets_the_name_uid_groups_and_extras(admin, kubeconfig):
    extra = {"example.com/team": ["x", "y"]}
    user = {**admin[1], "as": "ada", "as-uid": "7", "as-groups": ["g"], "as-user-extra": extra}
    assert await whoami(kubeconfig=kubeconfig(admin[0], user)) == {
        "username": "ada",
        "uid": "7",
        "groups": ["g", "system:authenticated"],
        "extra": extra,
    }


async def test_a_plugin_may_supply_a_certificate(admin, kubeconfig):
    pem = {key: base64.b64decode(data).decode() for key, data in admin[1].items()}
    user = printing(
        clientCertificateData=pem["client-certificate-data"], clientKeyData=pem["client-key-data"]
    )
    assert (await whoami(kubeconfig=kubeconfig(admin[0], user)))["username"] == "gpujob-admin"


async def test_in_a_pod_the_service_account_is_used(admin, token, namespace, tmp_path, monkeypatch):
    (tmp_path / "ca.crt").write_bytes(base64.b64decode(admin[0]["certificate-authority-data"]))
    (tmp_path / "namespace").write_text(namespace)
    (tmp_path / "token").write_text(token)
    monkeypatch.setattr(config, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBECONFIG", "~a-user-with-no-home/.kube/config")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", admin[0]["server"].split(":")[-1])
    assert (connect().namespace, connect().in_cluster) == (namespace, True)
    assert (await whoami())["username"] == f"system:serviceaccount:{namespace}:default"


async def test_the_server_must_prove_itself_unless_told_otherwise(admin, kubeconfig, pki):
    cluster, user = admin
    stranger = {"server": cluster["server"], "certificate-authority": str(pki.authority)}
    for untrusted in (stranger, {**cluster, "tls-server-name": "another"}):
        with pytest.raises(Unreachable, match="certificate is not trusted"):
            await whoami(kubeconfig=kubeconfig(untrusted, user))
    insecure = {"server": cluster["server"], "insecure-skip-tls-verify": True}
    assert (await whoami(kubeconfig=kubeconfig(insecure, user)))["username"] == "gpujob-admin"


def test_the_first_file_to_set_something_wins(kubeconfig, tmp_path, monkeypatch):
    first = kubeconfig({"server": "https://first.invalid/"}, namespace="one")
    first = first.rename(tmp_path / "first")
    shadowed = kubeconfig({"server": "https://shadowed.invalid"})
    other = kubeconfig({"server": "other.invalid:6443"}, name="other")
    paths = [tmp_path / "absent", first, shadowed, other]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    current, chosen = connect(), connect(context="other")
    assert (current.server, current.namespace) == ("https://first.invalid", "one")
    assert (chosen.server, chosen.namespace) == ("https://other.invalid:6443", "default")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "no cluster is configured"),
        ("", "no current context"),
        ("users: [token: 'hush", r"not valid YAML \(line 1\)$"),
        ("clusters: 3", r"not valid.*clusters"),
        ("current-context: x", "no context named 'x'"),
        ("{current-context: x, contexts: [{name: x, context: {cluster: y}}]}", "no cluster named"),
    ],
)
def test_a_bad_kubeconfig_is_explained(text, message, tmp_path, monkeypatch):
    if text is not None:
        (tmp_path / "config").write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(ConfigError, match=message):
        connect()


@pytest.mark.parametrize(
    ("cluster", "user", "message"),
    [
        ({"server": ""}, {}, "names no server"),
        ({"server": "ftp://cluster.invalid"}, {}, "not an HTTP or HTTPS address"),
        ({"proxy-url": "socks4://proxy.invalid"}, {}, "socks4 proxies are not supported"),
        ({"certificate-authority": "absent"}, {}, "cannot read the certificate authority"),
        ({"certificate-authority-data": "AAAA"}, {}, "not a PEM certificate"),
        ({}, {"client-certificate-data": "AAAA"}, "not a PEM pair"),
        ({}, {"token": "two\nlines"}, "cannot be sent"),
        ({}, {"auth-provider": {"name": "gcp"}}, "use an exec plugin"),
        ({}, plugin("exit('log in first')"), "exited with code 1: log in first"),
        ({}, plugin("print('hello')"), "did not print an ExecCredential"),
        ({}, printing(), "neither a token nor a certificate"),
        ({}, plugin("", command="./absent", installHint="Get it."), "cannot be run.*Get it"),
    ],
)
async def test_bad_settings_are_explained(echo, kubeconfig, cluster, user, message):
    with pytest.raises(ConfigError, match=message):
        await whoami(kubeconfig=kubeconfig({**echo, **cluster}, user))


async def test_a_token_file_is_reread_when_old_or_refused(echo, kubeconfig, tmp_path, monkeypatch):
    file = tmp_path / "token"
    file.write_text("first\n")
    async with connect(kubeconfig=kubeconfig(echo, {"tokenFile": "token"})) as client:
        assert await sent_by(client) == "Bearer first"
        file.write_text("revoked")
        assert await sent_by(client) == "Bearer first"

        later = time.time() + 61
        monkeypatch.setattr(time, "time", lambda: later)
        with pytest.raises(Unauthorized):
            await sent_by(client)
        file.write_text("second")
        assert await sent_by(client) == "Bearer second"


async def test_a_new_login_is_picked_up_but_not_one_for_another_server(echo, kubeconfig):
    async with connect(kubeconfig=kubeconfig(echo, {"token": "revoked"})) as client:
        kubeconfig({"server": "https://another.invalid"}, {"token": "not ours"})
        with pytest.raises(Unauthorized):
            await sent_by(client)
        kubeconfig(echo, {"token": "new"})
        assert await sent_by(client) == "Bearer new"


@pytest.mark.parametrize(
    "first",
    [{"token": "revoked"}, {"token": "expired", "expirationTimestamp": "2001-01-01T00:00:00Z"}],
)
async def test_a_plugin_runs_again_once_for_all_requests(echo, kubeconfig, tmp_path, first):
    runs = tmp_path / "runs"
    script = f"""
import json, os
with open(os.environ["RUNS"], "a") as runs:
    print(json.dumps({{"status": {{"token": "new"}} if runs.tell() else {first!r}}}))
    print(os.environ["KUBERNETES_EXEC_INFO"], file=runs)
"""
    user = plugin(script, env=[{"name": "RUNS", "value": str(runs)}], provideClusterInfo=True)
    async with connect(kubeconfig=kubeconfig(echo, user)) as client:
        await asyncio.gather(*(sent_by(client) for _ in range(10)))
        assert await sent_by(client) == "Bearer new"
    told = [json.loads(line)["spec"]["cluster"] for line in runs.read_text().splitlines()]
    assert [cluster["server"] for cluster in told] == [echo["server"]] * 2


async def test_a_plugins_prompt_is_shown_while_it_waits_for_the_login(
    echo, kubeconfig, tmp_path, capsys
):
    """Its "browser" outlives it, and holds its standard error until the test ends."""
    login, ended = tmp_path / "login", tmp_path / "ended"
    script = f"""
import os, subprocess, sys, time
browser = "until [ -e {ended} ]; do sleep 0.1; done"
subprocess.Popen(browser, shell=True, stdout=subprocess.DEVNULL)
print("Please visit https://login.invalid", file=sys.stderr, flush=True)
while not os.path.exists("{login}"):
    time.sleep(0.01)
print('{{"status": {{"token": "new"}}}}')
"""
    try:
        async with connect(kubeconfig=kubeconfig(echo, plugin(script))) as client:
            sending, shown = asyncio.ensure_future(sent_by(client)), ""
            while "https://login.invalid" not in (shown := shown + capsys.readouterr().err):
                assert not sending.done()
                await asyncio.sleep(0.01)
            login.touch()
            assert await sending == "Bearer new"
    finally:
        ended.touch()


async def test_a_silent_plugin_does_not_hang_for_ever(echo, kubeconfig, monkeypatch):
    monkeypatch.setattr(exec_plugin, "_SILENT_SECONDS", 0.05)
    with pytest.raises(ConfigError, match="did not finish in time"):
        await whoami(kubeconfig=kubeconfig(echo, plugin("import time; time.sleep(60)")))
