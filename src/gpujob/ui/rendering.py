"""Fills in the templates. Every value is escaped, and loses what would reorder or hide text."""

from datetime import UTC, datetime

import jinja2
from markupsafe import Markup

from gpujob import ApiError, JobNotFound, KubeError, Phase
from gpujob.sdk import phase_name, printable
from gpujob.sdk.insight import Summary, count, duration, hours, some
from gpujob.ui.address import job_link, link

_FORBIDDEN = 403
_MOODS = {
    None: "waiting",
    Phase.PENDING: "waiting",
    Phase.RESTARTING: "waiting",
    Phase.RUNNING: "running",
    Phase.HELD: "held",
    Phase.COMPLETING: "succeeded",
    Phase.SUCCEEDED: "succeeded",
    Phase.FAILED: "failed",
}


def mood(job: Summary) -> str:
    """The family of the job's phase, which has one sign and one colour."""
    return _MOODS.get(job.phase, "stopped")


def phase(job: Summary) -> str:
    return phase_name(job.phase, job.suspended) if job.phase else "Submitted"


def render(template: str, /, **values: object) -> str:
    return _templates.get_template(f"{template}.html").render(now=datetime.now(UTC), **values)


def render_error(error: Exception) -> str:
    return render("trouble", title=title_of(error), text=sentence(str(error)))


def title_of(error: Exception) -> str:
    if isinstance(error, ApiError):
        return "You lack a permission" if error.status == _FORBIDDEN else "The cluster refused"
    if isinstance(error, KubeError):
        return "The cluster cannot be reached"
    return "No such job" if isinstance(error, JobNotFound) else "This cannot be shown"


def sentence(text: str) -> str:
    """The text with a full stop. It gets no capital, since it may begin with a job's name."""
    return text if text.endswith((".", "?")) else f"{text}."


def _number(value: float) -> str:
    is_whole = isinstance(value, int) or 1000 <= abs(value) < 1e9
    return f"{value:,.0f}" if is_whole else f"{value:.4g}"


def _as_text(value: object) -> object:
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(link=link, job_link=job_link, count=count)
_templates.filters.update(
    clock=lambda time: f"{time.astimezone():%H:%M:%S}",
    date=lambda time: f"{time.astimezone():%Y-%m-%d %H:%M}",
    duration=duration,
    hours=hours,
    mood=mood,
    number=_number,
    pair=lambda value: (value, value),
    prefixed=lambda text, prefix: prefix + text,
    lookup=lambda key, mapping: mapping.get(key),
    percent=lambda share: "<1%" if 0 < share < 0.005 else f"{share:.0%}",
    phase=phase,
    sentence=sentence,
    share=lambda share: f"{share:.3%}",  # A length in a drawing.
    some=some,
)
