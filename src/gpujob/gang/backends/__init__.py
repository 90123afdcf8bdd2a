"""One module for each scheduler. Each defines `BACKEND`."""
