"""What `list`, `describe`, `top` and `usage` show."""
