"""What every Python process of a pod imports first, through PYTHONPATH."""
