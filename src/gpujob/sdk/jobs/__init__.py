"""Reads, submits, edits and waits for the jobs on a cluster."""
