"""One module for each system that admits jobs against a quota."""
