"""Words that came from a pod or a cluster, made fit for a terminal."""

from gpujob.api.printable import printable as printable
from gpujob.api.reasons.first_cause import ADD_THE_PLUGIN as ADD_THE_PLUGIN
from gpujob.api.reasons.first_cause import format_diagnosis as format_diagnosis
from gpujob.api.reasons.first_cause import format_failure as format_failure
