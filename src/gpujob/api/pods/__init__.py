"""What gpujob reads from a pod: its state, its place and what it asks of a node."""
