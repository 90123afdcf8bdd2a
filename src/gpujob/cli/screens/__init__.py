"""Draws answers. Each screen is a function from a result and a width to lines of styled text."""
