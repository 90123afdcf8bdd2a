"""Answers about a job that the controller and the SDK both need, each worked out only here."""
