"""Stock ssh into a rank, with no sshd there. The server runs on this machine, behind a pipe."""
