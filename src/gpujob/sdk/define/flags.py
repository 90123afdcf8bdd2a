"""The spec's fields for those arguments of `job` that are written as `gpujob run` takes them."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress

from gpujob.api.model import DURATION, PATTERN_NAMES, InvalidJob, Mistake, Object
from gpujob.api.units import parse_length


def each(values: str | Sequence[str]) -> Sequence[str]:
    """A flag that may repeat takes one value or several."""
    return [values] if isinstance(values, str) else values


def parse_toleration(text: str) -> Object:
    """`KEY[=VALUE][:EFFECT]`, as `kubectl taint` writes a taint. What is left out matches any."""
    taint, _, effect = text.partition(":")
    key, equals, value = taint.partition("=")
    if not key:  # It would tolerate every taint, even that of a node that is down.
        message = f"{text!r} is not of the form KEY[=VALUE][:EFFECT]"
        raise InvalidJob(Mistake(("spec", "tolerations"), message))
    match = {"operator": "Equal", "value": value} if equals else {"operator": "Exists"}
    return {"key": key, **match} | ({"effect": effect} if effect else {})


def parse_volumes(texts: Sequence[str]) -> list[Object]:
    """Each is `CLAIM:PATH`. Of two for one path, the later counts."""
    claims = {}
    for text in texts:
        claim, _, path = text.partition(":")
        if not claim or not path.startswith("/") or ":" in path:
            message = f"{text!r} is not of the form CLAIM:PATH, such as data:/data"
            raise InvalidJob(Mistake(("spec", "volumes"), message))
        claims[path] = claim
    return [{"volumeClaimName": claim, "mountPath": path} for path, claim in claims.items()]


def user_context(uid: int) -> Object:
    return {"runAsUser": uid, "runAsNonRoot": True} if uid else {"runAsUser": 0}


def recovery(in_place: bool | None, preload: str | Sequence[str] | None) -> Object:
    """An empty name stands for no module, since a flag cannot give an empty list."""
    mode = {} if in_place is None else {"mode": "InPlace" if in_place else "Recreate"}
    return mode | ({} if preload is None else {"preload": [*filter(None, each(preload))]})


def deadline_seconds(deadline: str | float) -> int:
    """Of a duration such as `1h30m`, or a number of seconds."""
    try:
        return math.ceil(parse_length(deadline).total_seconds())
    except ValueError:
        message = f"{deadline!r} must be {PATTERN_NAMES[DURATION]}"
        raise InvalidJob(Mistake(("spec", "activeDeadlineSeconds"), message)) from None


def duration(length: str | float | None) -> str | float | None:
    """As Kubernetes writes one. Validation reports whatever is no length at all."""
    if length is not None and not re.fullmatch(DURATION, str(length)):
        with suppress(ValueError):
            return f"{parse_length(length).total_seconds():.15g}s"
    return length


def quantity(amount: str | float) -> str | float:
    """The API server takes a fraction only as text."""
    return str(amount) if isinstance(amount, float) else amount


def stop(signal: str | None, grace: str | float | None) -> Object | None:
    """A signal may lack its SIG, as for `kill`, and a number is one of seconds."""
    fields: Object = {}
    if signal is not None:
        fields["signal"] = f"SIG{signal.upper().removeprefix('SIG')}"
    if grace is not None:
        fields["gracePeriod"] = duration(grace)
    return fields or None


def merged(from_flags: Object, fields: Object, path: tuple[str, ...] = ("spec",)) -> Object:
    """Both, as with `cpu=2, resources={"limits": ...}`. Neither replaces the other in silence."""
    result = dict(from_flags)
    for name, value in fields.items():
        earlier = result.get(name)
        if earlier is None:
            result[name] = value
        elif isinstance(earlier, dict) and isinstance(value, dict):
            result[name] = merged(earlier, value, (*path, name))
        elif isinstance(earlier, list) and isinstance(value, list | tuple):
            result[name] = [*earlier, *value]
        elif value not in (None, earlier):
            raise InvalidJob(Mistake((*path, name), "two arguments give it different values"))
    return result
