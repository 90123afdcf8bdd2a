"""What a syntax error is most likely due to, by what the text near it holds."""

import re

# Text copied from a page or a chat has these, whatever its format.
OF_PASTING = {
    r"\xa0": "replace the no-break space with a plain one",
    r"^```": "remove the Markdown fence",
}


def with_cause(message: str, nearby: str, signs: dict[str, str] = OF_PASTING) -> str:
    """Add to an error's message the advice for the first of `signs` that `nearby` matches."""
    causes = [cause for sign, cause in signs.items() if re.search(sign, nearby, re.MULTILINE)]
    return "; ".join([message, *causes[:1]])
