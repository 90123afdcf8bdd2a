"""What a front end may offer or show, from the registries that know."""

from typing import get_args

from gpujob.gang import BACKENDS, CONDITION_TYPES
from gpujob.install.values import Kind
from gpujob.kube.config import context_names as context_names

GANGS = ("auto", *BACKENDS)
KINDS = get_args(Kind)
GANG_CONDITIONS = CONDITION_TYPES
