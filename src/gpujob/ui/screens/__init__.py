"""The panels. Each yields its HTML now and whenever that may have changed."""
