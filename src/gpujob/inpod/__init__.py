"""What runs in users' pods, on the standard library of Python 3.9 and later.

This folder reaches a pod as a package of another name, so its imports are relative.
"""
