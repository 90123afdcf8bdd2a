"""From a folder on this machine to the Secrets that a job's pods unpack."""
