"""Which proxy, if any, stands between us and the cluster."""

import ipaddress
import os

from yarl import URL

from gpujob.kube.errors import ConfigError

SOCKS_SCHEMES = ("socks5", "socks5h")


def proxy_for(server: URL, proxy_url: str) -> URL | None:
    """The kubeconfig's `proxy-url`, else the environment's choice by the rules of kubectl."""
    if not proxy_url and not _is_exempt(server):
        proxy_url = _variable(f"{server.scheme}_proxy")
    if not proxy_url:
        return None
    try:
        proxy = URL(proxy_url if "://" in proxy_url else f"http://{proxy_url}")
    except ValueError:
        raise ConfigError("the proxy's address is not a URL") from None  # It may hold a password.
    if proxy.scheme not in ("http", "https", *SOCKS_SCHEMES):
        raise ConfigError(f"{proxy.scheme} proxies are not supported; use http, https or socks5")
    return proxy


# urllib's proxy_bypass, which aiohttp uses, does not know the CIDR ranges that kubectl honours.
def _is_exempt(server: URL) -> bool:
    host = server.host or ""
    entries = ["localhost", "127.0.0.0/8", "::1", *_variable("no_proxy").lower().split(",")]
    return any(
        _matches_no_proxy(entry.strip().removesuffix(f":{server.port}"), host) for entry in entries
    )


def _matches_no_proxy(entry: str, host: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return entry in ("*", host) or host.endswith("." + entry.lstrip("*."))


def _variable(name: str) -> str:
    return os.environ.get(name.upper()) or os.environ.get(name, "")
