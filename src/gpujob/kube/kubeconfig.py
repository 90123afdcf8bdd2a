"""The kubeconfig format, and kubectl's rules for merging several files.

The official client's loader takes 0.4 s to import, and only logs a credential plugin's failure.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import msgspec
import yaml
from msgspec import Struct, field

from gpujob.kube.credentials import read_file
from gpujob.kube.errors import ConfigError


class Extension(Struct):
    name: str
    extension: Any = None


class Cluster(Struct, rename="kebab", omit_defaults=True):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: bytes = b""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    extensions: tuple[Extension, ...] = ()


class Variable(Struct):
    name: str
    value: str = ""


class ExecPlugin(Struct, rename="camel"):
    api_version: str
    command: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["Never", "IfAvailable", "Always"] = "IfAvailable"


class AuthProvider(Struct):
    name: str
    config: dict[str, Any] = {}
    # Where it was found, and where a renewed token goes.
    file: str = ""
    user: str = ""


class User(Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: bytes = b""
    client_key: str = ""
    client_key_data: bytes = b""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    exec: ExecPlugin | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = {}


class _Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Entry(Struct):
    """An item of `clusters`, `users` or `contexts`.

    It stays untyped until it is chosen, so that a broken entry spoils no other.
    """

    name: str
    cluster: Any = {}
    user: Any = {}
    context: Any = {}


class _File(Struct, rename="kebab"):
    current_context: str = ""
    clusters: tuple[_Entry, ...] = ()
    users: tuple[_Entry, ...] = ()
    contexts: tuple[_Entry, ...] = ()


@dataclass(frozen=True, slots=True)
class ChosenContext:
    """What one context refers to, with every path made absolute."""

    context: str
    cluster: Cluster
    user: User
    namespace: str


def select_context(paths: Sequence[Path], context: str | None) -> ChosenContext:
    """Resolve a context, by default the current one. The first file to define a name wins."""
    files = {path: _read(path) for path in paths}
    where = ", ".join(map(str, paths))

    def find(section: str, name: str, shape: type[Any]) -> tuple[Any, Path]:
        for path, file in files.items():
            for entry in getattr(file, f"{section}s"):
                if entry.name == name:
                    what = f"the {section} {name!r} in {path}"
                    return _convert(getattr(entry, section), shape, what), path
        raise ConfigError(f"there is no {section} named {name!r} in {where}")

    name = context or next((f.current_context for f in files.values() if f.current_context), "")
    if not name:
        raise ConfigError(f"no current context is set in {where}")
    chosen, _ = find("context", name, _Context)
    cluster = _resolve_cluster_paths(*find("cluster", chosen.cluster, Cluster))
    user = User()
    if chosen.user:
        user, path = find("user", chosen.user, User)
        _resolve_user_paths(user, path)
        if user.auth_provider:
            user.auth_provider.file, user.auth_provider.user = str(path.absolute()), chosen.user
    return ChosenContext(name, cluster, user, chosen.namespace or "default")


def contexts_in(paths: Sequence[Path]) -> list[str]:
    return [entry.name for path in paths for entry in _read(path).contexts]


def _read(path: Path) -> _File:
    try:
        document = yaml.safe_load(read_file(path, "kubeconfig"))
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own message quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        line = f" (line {mark.line + 1})" if mark else ""
        raise ConfigError(f"the kubeconfig {path} is not valid YAML{line}") from None
    file: _File = _convert(_without_nulls(document or {}), _File, f"the kubeconfig {path}")
    return file


def _without_nulls(value: Any) -> Any:
    """A copy without the keys whose value is `null`, which kubectl writes for whatever is unset."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value]
    return value


def _convert(value: Any, shape: type[Any], what: str) -> Any:
    if shape in (Cluster, User) and isinstance(value, dict):
        # Go accepts base64 that is wrapped over several lines.
        value = {
            key: "".join(str(item).split()) if str(key).endswith("-data") else item
            for key, item in value.items()
        }
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{what} is not valid: {error}") from error


def _resolve_cluster_paths(cluster: Cluster, file: Path) -> Cluster:
    cluster.certificate_authority = _resolve_path(cluster.certificate_authority, file)
    return cluster


def _resolve_user_paths(user: User, file: Path) -> None:
    user.client_certificate = _resolve_path(user.client_certificate, file)
    user.client_key = _resolve_path(user.client_key, file)
    user.token_file = _resolve_path(user.token_file, file)
    if user.exec and "/" in user.exec.command:  # A bare command is looked up on PATH.
        user.exec.command = _resolve_path(user.exec.command, file)


def _resolve_path(path: str, file: Path) -> str:
    """Make a path absolute. A relative one starts from the folder of the file that mentions it."""
    return str(file.absolute().parent / path) if path else ""
