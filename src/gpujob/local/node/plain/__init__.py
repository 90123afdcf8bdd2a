"""Pods as plain processes, for a machine that forbids namespaces."""
