"""Describes jobs with no cluster: from arguments, another job, a sweep, a function or a folder."""
