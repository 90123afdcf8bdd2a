"""Credential files stay home and are named, and files that only resemble them travel."""

import base64
import io
import json
import os
import tarfile

import pytest
from cryptography.hazmat.primitives import serialization as forms
from cryptography.hazmat.primitives.asymmetric import ec

import gpujob
from gpujob.sdk.define.code.snapshot import pack

KEY = ec.generate_private_key(ec.SECP256R1())
TOKEN = "hf_" + "aBcDeFgHiJkLmNoPq" * 2


def written(form, encoding=forms.Encoding.PEM, password=None):
    lock = forms.BestAvailableEncryption(password) if password else forms.NoEncryption()
    return KEY.private_bytes(encoding, form, lock)


PEM = written(forms.PrivateFormat.PKCS8).decode()
PUBLIC = KEY.public_key().public_bytes(forms.Encoding.PEM, forms.PublicFormat.SubjectPublicKeyInfo)
BY_NAME = """
    .env .env.local .ENV.production a/prod.env .envrc id_rsa deploy/id_ed25519 .ssh/work .netrc
    _netrc .kube/config .docker/config.json .npmrc .pypirc .git-credentials terraform.tfstate
    a/terraform.tfstate.backup .aws/credentials .aws/sso/cache/1.json .azure/msal_token_cache.json
    .config/gcloud/credentials.db .config/gh/hosts.yml .cache/huggingface/token kaggle.json
    .streamlit/secrets.toml .s3cfg .config/rclone/rclone.conf .pgpass .vault-token client.p12
    client_secret_1.json me_accessKeys.csv .dvc/config.local .databrickscfg prod.kubeconfig
    credentials secrets.yaml service-account.json privkey.pem .hf_token api.key
    .env~ #.env# .netrc.bak kaggle(1).json .ipynb_checkpoints/secrets-checkpoint.yaml
"""
BY_CONTENT = {
    "server.pem": PEM,
    "windows": PEM.replace("\n", "\r\n"),
    "locked": written(forms.PrivateFormat.TraditionalOpenSSL, password=b"a"),
    "ssh": written(forms.PrivateFormat.OpenSSH),
    "tls.key": written(forms.PrivateFormat.PKCS8, forms.Encoding.DER),
    "project-1234.json": json.dumps({"type": "service_account", "private_key": PEM}),
    "values.yaml": "key: |\n  " + PEM.replace("\n", "\n  "),
    "encoded": base64.b64encode(PEM.encode()),
    "real.example": PEM,
    "cluster.yaml": "clusters: []\nusers:\n- user:\n    token: abc\n",
    "pull.json": '{"auths": {"example.com": {"auth": "YTpi"}}}',
    "manifest.yaml": "kind: Secret\nstringData:\n  a: b\n",
    "s3.ini": "aws_secret_access_key = " + "aB3/" * 10,
    "notes.txt": TOKEN,
    "secrets.py": f"HF = '{TOKEN}'",
    "secrets/wandb": "0a1b" * 10,
    "netrc": "machine example.com\n  login me\n  password a\n",
    "pip.conf": "[global]\nindex-url = https://me:a@example.com/simple\n",
    "new_user.csv": "User name,Access key ID,Secret access key\nme,a,b\n",
    "cloud/clouds.yaml": "clouds:\n  a:\n    auth:\n      auth_url: b\n      password: c\n",
    "wandb_key.txt": "0a1b" * 10 + "\n",
}
ORDINARY = {
    **dict.fromkeys([".env.example", ".env.sample", "example.env", ".env.local.template"], "A="),
    **dict.fromkeys(
        ["env.py", "a/secrets.py", "credentials.py", ".env.d/a", "environment.yml"], ""
    ),
    **dict.fromkeys(["id_rsa.pub", "config.json", "docker/config.json", "kube/config"], "{}"),
    "ca.pem": PUBLIC,
    "tokenizer.json": '{"token": "abcdefghijklmnop1"}',
    "recommender.yaml": "n_clusters: 8\nnum_users: 100\npad_token: 0\n",
    "data/clouds.yaml": "classes: [cirrus, cumulus]\n",
    "train_env.py": f"login('{TOKEN}')\nclass Maze: ...\n",
    "tokens.txt": "the\nof\n",
    "answers.key": "1 a\n2 b\n",
    "parse.py": f"START = {PEM.splitlines()[0]!r}\nEND = {PEM.splitlines()[-1]!r}\n",
    "README.md": "export HF_TOKEN=hf_" + "x" * 34,
    "chart.yaml": "kind: Secret\ndata:\n  a: {{ .Values.a }}\n",
}


def sent_and_named(root):
    packed = pack(root)
    with tarfile.open(fileobj=io.BytesIO(packed.archive)) as archive:
        sent = {member.name for member in archive if not member.isdir()} - {".gpujobignore"}
    held = [text.rpartition(": ")[2] for text in packed.warnings if "credentials and" in text]
    return sent, {name for text in held for name in text.split(", ")}


@pytest.fixture(autouse=True)
def without_the_developers_ignore_file(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("settings")))


def test_credentials_stay_home_and_their_lookalikes_travel(folder):
    secret = dict.fromkeys(BY_NAME.split(), "a") | BY_CONTENT
    assert sent_and_named(folder(secret | ORDINARY)) == (set(ORDINARY), set(secret))


@pytest.mark.parametrize(
    ("rules", "sent"),
    [
        ("!.env", {".env"}),
        ("!.env*", {".env"}),
        ("!*.pem", {"src/a.pem"}),
        ("!src/cloud.json", {"src/cloud.json"}),
        ("!.aws/", {".aws/credentials"}),
        ("!.aws/*", {".aws/credentials"}),
        ("!*", set()),
        ("!.*", set()),
        ("!src/\n!src/**\n!*.json", set()),
    ],
)
def test_gpujobignore_sends_a_credential_only_by_a_pattern_that_means_it(folder, rules, sent):
    secret = dict.fromkeys([".env", ".aws/credentials", "src/a.pem", "src/cloud.json"], PEM)
    root = folder(secret | {"a.py": "", ".gpujobignore": rules})
    assert sent_and_named(root) == ({"a.py", *sent}, set(secret) - sent)


def test_a_link_does_not_hide_a_credential(folder):
    root = folder({"settings/prod": "A=1", "k/config": "a", "b/.env.example": "", "a.py": ""})
    for link, target in {".env": "settings/prod", ".kube": "k", "b/.env": ".env.example"}.items():
        (root / link).symlink_to(target)
    travel = {"a.py", ".kube", "b/.env", "b/.env.example"}
    assert sent_and_named(root) == (travel, {".env", "settings/prod", "k/config"})
    (root / ".gpujobignore").write_text("!/.env")
    assert sent_and_named(root) == ({*travel, ".env", "settings/prod"}, {"k/config"})


@pytest.mark.filterwarnings("ignore:.*git cannot list")
def test_a_repository_that_is_asked_for_leaves_its_token_home(folder):
    config = "[core]\n[remote]\nurl = https://me:pass@example.com/a\n"
    root = folder({".git/HEAD": "", ".git/config": config, ".gpujobignore": "!.git"})
    assert sent_and_named(root) == ({".git/HEAD"}, {".git/config"})


def test_a_file_that_variables_were_read_from_stays_home_under_any_name(folder):
    root = folder({"prod.cfg": "A=1", "a.py": ""})
    packed = pack(root, ["prod.cfg"])
    assert (packed.files, packed.warnings[0].endswith(": prod.cfg")) == (1, True)


def test_source_with_a_token_in_it_is_sent_and_named(folder):
    with pytest.warns(UserWarning, match=r"a token is written in .*: train\.py$"):
        job = gpujob.job(["true"], code=folder({"train.py": f"login('{TOKEN}')"}))
    assert gpujob.snapshot_of(job).files == 1


def test_a_folder_of_nothing_but_credentials_is_refused_with_their_names(folder):
    with pytest.raises(gpujob.InvalidJob, match=r"or a credential \(config\)"):
        pack(folder({".kube/config": ""}) / ".kube")
