"""Shows running jobs as they go: their log lines, progress bars and changes of state."""
