"""Reads a command line: shared flags, project settings, help and completion."""
