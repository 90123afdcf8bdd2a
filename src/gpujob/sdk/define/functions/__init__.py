"""A Python function as a job.

It travels as source text, because a pickle breaks between the laptop's Python and the image's.
"""
