"""What a metric's name says about it."""

import re
from functools import lru_cache

# The words that training scripts give their metrics. Prose has numbers too, so a line needs one.
KNOWN = (
    r"(?:loss(?:[ _]scale)?|accuracy|perplexity|(?<![a-z])(?:acc|top[ _-]?[15]|ppl|bp[bc]|nll"
    r"|rew(?:ard)?s?|score|f1|auc|recall|bleu|rouge|[wc]er|map(?=[\d@_]|$)|m?iou|dice|r?mse|mae"
    r"|psnr|fid|lr|learning[ _]rate|grad[ _]norm|gnorm)(?![a-z]))"
)
EVALUATION = r"val|valid(?:at(?:e|ion|ing))?|eval(?:uat(?:e|ion|ing))?|test(?:ing)?|dev|sanity"

_KNOWN = re.compile(KNOWN, re.IGNORECASE)
_EVALUATION = re.compile(rf"(?<![a-z])(?:{EVALUATION}|v(?=loss))(?!(?!loss|acc)[a-z])", re.I)
_BETWEEN_CAMEL_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z][a-z])")
_ABOUT_A_LOSS = re.compile(r"scal|weight|coef|best|lowest|min(?![a-z])|ppl", re.IGNORECASE)
_OPTIMIZERS = re.compile(r"(?<![a-z])lr(?![a-z])|learning.rate|norm|scale", re.IGNORECASE)


@lru_cache(maxsize=1024)
def is_well_known(name: str) -> bool:
    return _KNOWN.search(_BETWEEN_CAMEL_WORDS.sub(" ", name)) is not None


@lru_cache(maxsize=1024)
def is_of_evaluation(name: str) -> bool:
    return _EVALUATION.search(_BETWEEN_CAMEL_WORDS.sub(" ", name)) is not None


@lru_cache(maxsize=1024)
def is_loss(name: str) -> bool:
    """Whether it is a loss as just measured, and not a loss's scale, weight or best value."""
    return "loss" in name.lower() and not _ABOUT_A_LOSS.search(name)


def is_training_loss(name: str) -> bool:
    return is_loss(name) and not is_of_evaluation(name)


def is_of_the_optimizer(name: str) -> bool:
    """Whether it is the same in training and evaluation, as a learning rate is."""
    return _OPTIMIZERS.search(name) is not None
