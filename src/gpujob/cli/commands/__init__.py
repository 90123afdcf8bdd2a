"""A module for each command, named after it. `--help` imports them all, so they import lazily."""
