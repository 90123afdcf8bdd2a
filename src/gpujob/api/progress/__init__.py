"""How far a training has got, from what its script prints anyway.

`fields` cuts a line into names and numbers, `lines` says what those mean, and `position` follows
the one counter, of all that a log shows, that is the training's.
"""
