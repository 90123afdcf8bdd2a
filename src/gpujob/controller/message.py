"""The JSON that a destination gets: `text` for Slack and its like, and fields for programs."""

from html import escape

from gpujob.api.facts import sweeps
from gpujob.api.facts.hold import restart_arguments
from gpujob.api.facts.milestones import Happening, latest_milestone
from gpujob.api.facts.outputs import claim_of
from gpujob.api.model import Object
from gpujob.api.names import USER_ANNOTATION
from gpujob.api.printable import printable
from gpujob.api.reasons.cause import CauseReason
from gpujob.api.reasons.first_cause import fatal_failure, format_failure
from gpujob.api.types.resource import GpuJob
from gpujob.api.types.status import Phase, Status

_SHORT_LIFE_SECONDS = 3600  # With a shorter time to live, a job may be gone before anyone looks.
_ENDINGS = {Phase.SUCCEEDED: "succeeded", Phase.FAILED: "failed"}


def message_body(message_id: str, record: GpuJob) -> Object:
    """The message for a job's record, which must stand at a milestone."""
    status, milestone = record.status, latest_milestone(record)
    assert status
    assert milestone
    if milestone.happening is Happening.ENDED:
        what = _ENDINGS.get(status.phase, f"was {status.phase.lower()}")
        failure = fatal_failure(record)
    elif milestone.happening is Happening.HELD and status.hold:
        what = f"has failed, and is held until {status.hold.until:%Y-%m-%d %H:%M:%S} UTC"
        failure = fatal_failure(record)
    else:
        what = f"keeps failing, with {status.restarts} restarts so far"
        failure = status.failures[-1] if status.failures else None
    is_held = milestone.happening is Happening.HELD
    user, parameters = (
        record.metadata.annotations.get(USER_ANNOTATION, ""),
        sweeps.parameters(record),
    )
    first_cause = format_failure(failure, last_lines=0) if failure else ""
    command = f"gpujob {_next_command(record, status)} -n {record.namespace}"
    lines = [
        f"{record.namespace}/{record.name}{f' of {user}' if user else ''} {what}",
        " ".join(f"{name}={value}" for name, value in parameters.items()),
        status.message,
        first_cause,
        f"Next: {command}",
        f"Message {message_id}",
    ]
    return {
        # Slack reads mentions and links only between < and >, and these flags stop the rest.
        "text": escape(printable("\n".join(filter(None, lines))), quote=False),
        "mrkdwn": False,
        "parse": "none",
        "unfurl_links": False,
        "unfurl_media": False,
        "id": message_id,
        "event": milestone.happening,
        "namespace": record.namespace,
        "job": record.name,
        "uid": record.uid,
        "user": user,
        "parameters": parameters,
        "phase": status.phase,
        "reason": status.reason,
        "message": status.message,
        "firstCause": first_cause,
        "next": command,
        **({"heldUntil": status.hold.until.isoformat()} if is_held and status.hold else {}),
    }


def _next_command(record: GpuJob, status: Status) -> str:
    name, ttl = record.name, record.spec.ttl_seconds_after_finished
    has_outputs = claim_of(record) is not None
    if status.phase is Phase.HELD:
        return restart_arguments(record)
    if status.phase is Phase.SUCCEEDED and has_outputs:
        return f"outputs {name}"
    expires_soon = status.phase.is_final and ttl is not None and ttl < _SHORT_LIFE_SECONDS
    if expires_soon or status.reason == CauseReason.DELETED:
        return f"logs {name}" if has_outputs else f"list --history {name}"
    return f"logs {name}" if status.phase is Phase.SUCCEEDED else f"why {name}"
