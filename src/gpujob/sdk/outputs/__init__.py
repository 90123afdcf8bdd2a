"""What runs keep on claims: choosing the place, and reading and deleting the files."""
