"""Pods in namespaces, each with mounts and a network of its own."""
