"""Tells the files that hold credentials, by their name and place or by what is in them."""

import re
from collections.abc import Sequence

LARGEST_SEARCHED = 4 << 20
"""The largest file whose content is searched. A larger one is data, and goes by its name alone."""
_LARGEST_SETTINGS = 64 << 10

# Whatever is in these folders belongs to a login.
_FOLDERS = """
    .ssh .gnupg .aws .azure .kube .oci .aliyun .gsutil .config/gcloud .config/doctl .config/hcloud
    .password-store .secrets .runpod .nebius .lambda_cloud .local/share/keyrings
"""
_FILES = """
    .env .env[._-]* *.env .envrc .envrc.* .flaskenv .secrets .secrets.* *.secret secrets.toml
    secrets.json secrets.y*ml credentials .credentials .token .*_token service[-_]account*.json
    key.pem *private[-_]key.pem privkey*.pem
    id_rsa id_dsa id_ecdsa id_ed25519 id_ecdsa_sk id_ed25519_sk secring.gpg
    *.p12 *.pfx *.ppk *.jks *.keystore *.keytab krb5cc_* *.kdbx *.ovpn master.key .htpasswd
    .netrc _netrc .git-credentials .config/git/credentials gh/hosts.yml .config/hub
    glab-cli/config.yml .npmrc .pypirc pypoetry/auth.toml .cargo/credentials* .gem/credentials
    .m2/settings.xml .m2/settings-security.xml .conda/*token* *.anaconda.org.token
    kubeconfig kubeconfig.y*ml *.kubeconfig .docker/config.json .dockercfg .dockerconfigjson
    containers/auth.json helm/registry/config.json enroot/.credentials
    *.tfstate *.tfstate.* .terraformrc credentials.tfrc.json .pulumi/credentials.json
    .vault-token .vault_pass* .vault-pass* sops/age/keys.txt
    credentials.json .credentials.json application_default_credentials.json client_secret*.json
    .boto .s3cfg .passwd-s3fs rclone.conf .rclone.conf .mc/config.json .ossutilconfig
    openstack/clouds.yaml token.pickle .dev.vars .renviron env.list
    *_accesskeys.csv rootkey.csv .databrickscfg .snowsql/config .snowflake/connections.toml
    huggingface/token huggingface/stored_tokens .huggingface/token kaggle.json .kaggle/access_token
    .comet.config clearml.conf .modal.toml .ngc/config .vast_api_key vast_api_key
    .mlflow/credentials .lightning/credentials* .dvc/config.local
    .pgpass .my.cnf .mylogin.cnf .bash_history .zsh_history
"""
_TEMPLATE = re.compile(r"(^|[._-])(examples?|samples?|template|tmpl|tpl|dist|defaults|j2)([._-]|$)")
# What editors, browsers and people add to a copy's name, as in `.env~` and `kaggle (1).json`.
_OF_A_COPY = re.compile(
    r"(~|#|\.(bak|backup|old|orig|save))$|(?<=/)#(?=[^/]*$)"
    r"|( ?\(\d+\)|( -)? copy( \d+)?|-checkpoint)(?=(\.\w+)?$)"
)
# What Vim, nano and JetBrains' editors write beside a file while it is open or being saved.
_OF_AN_EDITOR = re.compile(r"\.(?P<hidden>.+)\.(?:sw[a-p]|un~)|(?P<plain>.+)___jb_(?:tmp|old)___")
_SOURCE = re.compile(
    r"\.(py[ix]?|ipynb|sh|bash|zsh|sbatch|slurm|[jt]sx?|c|cc|cpp|cuh?|h|hpp|go|rs|java|r|jl|md|rst)$"
)
# Names such as hf_token.txt, which data and source may have too.
_SUGGESTIVE = re.compile(
    r"(^|[._-])((api)?keys?|tokens?|secrets?|passwords?|credentials?|creds|env)([._-]|$)"
)
_SUGGESTIVE_FOLDER = re.compile(r"(^|/)(secrets|credentials|creds)/[^/]*$")
_DEFINITION = re.compile(rb"(?m)^(?:async def|def|class) ")
_ONE_WORD = re.compile(rb"\s*(?=\S*\d)(?=\S*[A-Za-z])[\w+/=.:~-]{16,}\s*")
_BINARY_KEY = re.compile(rb"\x30(\x82..|\x81.|.)\x02\x01[\0\1][\x30\x02\x04]", re.DOTALL)  # DER

# The line that opens a key, and then the start of the key: code that only names the line has none.
_PRIVATE_KEY = re.compile(
    rb"PRIVATE KEY(?: BLOCK)?-----"
    rb"(?:[\s\"',+]|\\+[rn]|[\w-]{3,20}: [^\n\\]{1,80}+){1,80}+[A-Za-z0-9+/]{40}"
)
_KEY_FILE = re.compile(rb"\s*-----BEGIN [A-Z ]*PRIVATE KEY")
# Each begins with plain text, for which `re` searches far faster than for alternatives.
_TOKENS = [
    re.compile(expression)
    for expression in (
        rb"hf_(?<!\whf_)[A-Za-z]{34}\b",
        rb"gh[pousr]_[A-Za-z0-9]{36}\b",
        rb"github_pat_\w{82}",
        rb"glpat-[\w-]{20}",
        rb"sk-(?<![\w-]sk-)(?:(?:ant|proj|svcacct)-[\w-]{40}|[A-Za-z0-9]{48}\b)",
        rb"sk-or-v1-[0-9a-f]{64}",
        rb"gsk_(?<!\wgsk_)[A-Za-z0-9]{52}\b",
        rb"AIzaSy[\w-]{33}\b",
        rb"xox[abpr]-\d{8,14}-[\w-]{20}",
        rb"pypi-AgE[\w-]{50}",
        rb"nvapi-[\w-]{60}",
        rb"dckr_pat_[\w-]{27}",
        rb"wandb_v1_\w{60}",
        rb"WANDB_API_KEY\W{1,6}[0-9a-f]{40}",
        rb"secret_access_key\W{1,6}[A-Za-z0-9+/]{40}",
        rb"SECRET_ACCESS_KEY\W{1,6}[A-Za-z0-9+/]{40}",
        rb"SecretAccessKey\W{1,6}[A-Za-z0-9+/]{40}",
        rb"AccountKey=[A-Za-z0-9+/]{86}==",
        rb"AGE-SECRET-KEY-1[A-Z0-9]{58}",
        rb"PuTTY-User-Key-File-\d: ",
        rb"LS0tLS1CRUdJTi(?:BQUklWQVRF|BSU0EgUFJJVkFURS|BFQyBQUklWQVRF)",  # A key, in base64.
    )
]
# What the files of some tools look like under any name. Every expression of a row must be found.
_LOGINS = [
    [re.compile(expression) for expression in row]
    for row in (
        (
            rb"\bclusters\"?:",
            rb"\buser\"?:",
            rb"\b(?:token|password|client-key-data)\"?: +\"?[\w+/]",
        ),
        (rb"\bclouds:", rb"\bauth_url:", rb"(?:password|credential_secret): +\S"),
        (rb"\A\s*machine \S+\s+login \S+\s+password \S",),
        (rb"Access key ID,Secret access key",),
        (rb"\[global]", rb"index-url *= *https?://[^/@\s]*:[^/@\s$]+@"),
        (rb'"auths"', rb'"(?:auth|password|identitytoken)": *"[\w+/]'),
        (rb'"client_secret"', rb'"refresh_token": *"[\w/]'),
        (rb'"type": *"service_account"', rb'"private_key"'),
        (rb'"clientSecret": *"[\w~.]', rb'"tenantId"'),
        (rb'"terraform_version"', rb'"lineage"'),
        (rb"kind: Secret\s", rb"(?m)^(?:data|stringData):\s+[\w.-]+: +[\"']?[\w+/]"),
        (rb"\[core]", rb"url = https?://[^/@\s]*(?::[^/@\s]+|\w{20})@|extraheader = (?i:auth)"),
    )
]
_PLACEHOLDER = re.compile(rb"(?i)x{8}|0{12}|example")
# For paths from a slash to their end. A star stands for part of one name.
_FILE = re.compile(
    "|".join("/" + name.replace(".", r"\.").replace("*", "[^/]*") for name in _FILES.split())
)
_FOLDER = re.compile("|".join(f"/{re.escape(name)}/" for name in _FOLDERS.split()))


def is_template(path: str) -> bool:
    return bool(_TEMPLATE.search(path.rpartition("/")[2].lower()))


def originals_of(path: str) -> list[str]:
    """The paths of the files that this one may be a copy of, or else its own."""
    folder, _, name = path.rpartition("/")
    if not (found := _OF_AN_EDITOR.fullmatch(name)):
        return [_OF_A_COPY.sub("", path)]
    names = [found["plain"]] if found["plain"] else [found["hidden"], f".{found['hidden']}"]
    return [f"{folder}/{original}" for original in names]


def has_credential_name(path: str) -> bool:
    """Whether a file at this absolute path is where some tool keeps a login, or is a copy of it."""
    return any(map(_is_a_logins_place, originals_of(path.lower())))


def _is_a_logins_place(path: str) -> bool:
    if is_template(path) or (_SOURCE.search(path) and "/.env" not in path[path.rfind("/") :]):
        return False
    steps = path.split("/")
    endings = ("/" + "/".join(steps[-count:]) for count in (1, 2, 3))
    return bool(_FOLDER.search(path)) or any(map(_FILE.fullmatch, endings))


def has_credential_content(path: str, content: bytes) -> bool:
    """Whether the file holds a private key, or exists to hold a token or a login."""
    name = path.rpartition("/")[2].lower()
    if _PRIVATE_KEY.search(content):
        return True
    if len(content) > _LARGEST_SETTINGS:
        return False
    is_suggestive = bool(_SUGGESTIVE.search(name))
    if _SOURCE.search(name):
        # Source counts only if it defines nothing, as `secrets.py` does. The job needs source that
        # also has code, such as `train_env.py`.
        return is_suggestive and not _DEFINITION.search(content) and _has_token(content)
    is_suggestive = is_suggestive or bool(_SUGGESTIVE_FOLDER.search(path.lower()))
    if _has_token(content) or (name.endswith((".key", ".der")) and _BINARY_KEY.match(content)):
        return True
    return not is_template(name) and (
        bool(_KEY_FILE.match(content) or (is_suggestive and _ONE_WORD.fullmatch(content)))
        or (name.endswith(".key") and len(content.split()) == 1)
        or any(all(part.search(content) for part in login) for login in _LOGINS)
    )


def is_source_with_token(path: str, content: bytes) -> bool:
    return bool(_SOURCE.search(path.lower())) and _has_token(content)


def _has_token(content: bytes) -> bool:
    found = (match[0] for token in _TOKENS for match in token.finditer(content))
    return any(not _PLACEHOLDER.search(text) for text in found)


def is_asked_for(path: str, patterns: Sequence[str]) -> bool:
    """Whether one of these `!` patterns, which matched the file or its folder, means a credential.

    `!.env`, `!*.pem` and `!.aws/` do. `!src/` and `!*.json` are about other files, and whoever
    wrote them may not know that a key is among them.
    """
    for pattern in patterns:
        last = pattern.rpartition("/")[2]
        example = "/" + pattern.replace("**", "*").replace("*", "x").strip("/")
        if (
            (re.sub(r"\\(.)", r"\1", last) == path.rpartition("/")[2])
            or any(map(has_credential_name, (example, f"{example}/x", "/" + last.strip("*"))))
            or _SUGGESTIVE.search(last.lower().replace("*", ""))
            or last.endswith((".pem", ".der"))
        ):
            return True
    return False
