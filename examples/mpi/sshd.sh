#!/bin/sh
# Serves ssh until the pod is stopped. Arguments go to sshd: `-p 2222`, for mpi's --port=2222.
set -eu

# A host key for this pod alone, so that the image holds none.
keys=$(mktemp -d)
ssh-keygen -q -t ed25519 -N '' -f "$keys/host"

# A login does not inherit the container's environment, and mpirun's helper must be on its PATH.
exec "$(command -v sshd)" -D -e -f /dev/null -h "$keys/host" \
  -o PidFile=none -o AuthenticationMethods=publickey -o "SetEnv \"PATH=$PATH\"" "$@"
