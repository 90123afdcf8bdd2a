"""What can go wrong, sorted by the caller's next move. Each error prints as one sentence."""

import msgspec


class KubeError(Exception):
    """The base of every error that this package raises."""


class ConfigError(KubeError):
    """The kubeconfig is missing or wrong, or it yielded no credentials."""


class Unreachable(KubeError):
    """No whole reply arrived. If the request was a write, it may have taken effect."""

    silent = False
    """Whether the request was sent, and the server then said nothing for too long."""


class Fenced(KubeError):
    """The write was not sent, because the client's fence has closed."""


class Cause(msgspec.Struct, frozen=True):
    """One of the server's objections, with the path of the field that it concerns."""

    field: str = ""
    message: str = ""
    reason: str = ""


class ApiError(KubeError):
    """The server refused the request."""

    def __init__(
        self, message: str, status: int = 0, reason: str = "", causes: tuple[Cause, ...] = ()
    ) -> None:
        super().__init__(message)
        self.message = message
        self.status = status
        self.reason = reason
        self.causes = causes


class Unauthorized(ApiError):
    """401, even with freshly loaded credentials: log in again."""


class Forbidden(ApiError):
    """403: refused by RBAC, a quota or another admission rule."""


class NotFound(ApiError):
    """404: no such object, or no such kind of object."""

    unserved = False
    """Whether it is the kind that is unknown, as when its CRD is not installed."""


class Conflict(ApiError):
    """409: the object is not as the request assumed. Read it again."""


class AlreadyExists(Conflict):
    """409 on create: the name is taken."""


class Gone(ApiError):
    """410: the server no longer remembers that resource version. List again."""


class Invalid(ApiError):
    """422: the object breaks a rule, and `causes` says where."""


class Throttled(ApiError):
    """429, even after waiting as the server asked."""


class _Details(msgspec.Struct):
    name: str = ""
    causes: tuple[Cause, ...] = ()


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details = msgspec.field(default_factory=_Details)


_BY_STATUS: dict[int, type[ApiError]] = {
    401: Unauthorized,
    403: Forbidden,
    404: NotFound,
    409: Conflict,
    410: Gone,
    422: Invalid,
    429: Throttled,
}


def api_error(body: bytes | msgspec.Raw, path: str, http_status: int = 0) -> ApiError:
    """The error for a refusal. One that arrives inside a watch has no HTTP status of its own."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeDecodeError):
        status = _Status()  # Load balancers answer in HTML, and unknown paths in plain text.
    code = http_status or status.code
    kind = AlreadyExists if status.reason == "AlreadyExists" else _BY_STATUS.get(code, ApiError)
    if kind is NotFound and not status.details.name and path.startswith("/apis/"):
        message = f"the cluster does not serve {path}; is the resource's CRD installed?"
        error = NotFound(message, code, status.reason, status.details.causes)
        error.unserved = True
        return error
    message = _explain(code, status, path, bytes(body))
    return kind(message, code, status.reason, status.details.causes)


def _explain(code: int, status: _Status, path: str, body: bytes) -> str:
    """The server's own words, except where they would tell a user nothing."""
    if code == 401:
        return "the cluster did not accept your credentials; log in again or check your kubeconfig"
    if status.message:
        return status.message
    if code == 413:
        return (
            f"a proxy in front of the cluster refused a request to {path} as too large (HTTP 413); "
            "ask its operator to raise the limit, which nginx calls client_max_body_size"
        )
    text = " ".join(body[:200].decode(errors="replace").split())
    return f"the server answered {path} with HTTP {code}" + (f": {text}" if text else "")
