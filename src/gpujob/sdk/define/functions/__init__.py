"""A Python function as a job.

The function and what it uses are pickled as they are now. Bytecode breaks between the laptop's
Python and the image's, so each function in the pickle is source text, and each class a description.

`runner` and `rebuild` run in the pod. Their text travels with the function.
"""
