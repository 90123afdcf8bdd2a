"""What a front end may offer or show, from the registries that know."""

from typing import get_args

from gpujob.gang import BACKENDS, CONDITION_TYPES
from gpujob.install.values import Kind

GANGS = ("auto", *BACKENDS)
KINDS = get_args(Kind)
GANG_CONDITIONS = CONDITION_TYPES
