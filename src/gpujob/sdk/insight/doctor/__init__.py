"""Whether a cluster is ready to run jobs."""
