"""What an unquoted word means to kubectl, whose YAML is neither 1.1 nor 1.2 exactly."""

import math
import re

Scalar = str | int | float | bool | None


def _spellings(*words: str) -> list[str]:
    return [spell(word) for word in words for spell in (str.lower, str.title, str.upper)]


_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(_spellings("y", "yes", "true", "on"), True),
    **dict.fromkeys(_spellings("n", "no", "false", "off"), False),
    **dict.fromkeys(_spellings("", "~", "null"), None),
    **dict.fromkeys(_spellings(".inf", "+.inf"), math.inf),
    **dict.fromkeys(_spellings("-.inf"), -math.inf),
    **dict.fromkeys([".nan", ".NaN", ".NAN"], math.nan),
}
_INTEGER = re.compile(
    r"[-+]?(?:(0x[0-9a-f]+|0o[0-7]+|0b[01]+|[1-9][0-9]{0,19})|0[0-7]*)", re.IGNORECASE
)
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_STRAY_UNDERSCORE = re.compile(r"(?<![0-9])_|_(?![0-9])")


def resolve(word: str) -> Scalar:
    """The value of an unquoted word. Dates and sexagesimals such as `12:30` stay text."""
    if word in _WORDS:
        return _WORDS[word]
    if word[0] not in "0123456789+-." or (word[0] == "." and _STRAY_UNDERSCORE.search(word)):
        return word
    digits = word.replace("_", "")
    if integer := _INTEGER.fullmatch(digits):
        value = int(digits, 0 if integer[1] else 8)
        if -(2**63) <= value < 2**64:
            return value
    if _FLOAT.fullmatch(digits) and math.isfinite(number := float(digits)):
        # kubectl sends JSON, in which Go writes 1.0 as 1.
        return int(number) if number.is_integer() and abs(number) < 2**63 else number
    return word
