"""The supervisor runs a pod's command, and runs it again when the controller says so."""
