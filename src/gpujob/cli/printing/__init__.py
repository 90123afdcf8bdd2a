"""Writes objects and reports to a terminal or a pipe."""
