"""Programs that run in users' images: the standard library alone, on Python 3.9 and later."""
