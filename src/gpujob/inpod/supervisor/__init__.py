"""Runs a pod's command, and runs it again when the controller says so.

This folder reaches the pod as a package of another name, so its imports are relative.
"""
