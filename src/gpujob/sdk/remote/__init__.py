"""Reaching into a running job by rank: commands, ports and files."""
