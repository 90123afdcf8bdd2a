#!/bin/sh
# Serves ssh until the pod is stopped. Arguments go to sshd: `-p 2222`, for mpi's --port=2222.
set -eu

# A host key for this pod alone, so that the image holds none.
keys=$(mktemp -d)
ssh-keygen -q -t ed25519 -N '' -f "$keys/host"

# Ranks start from a login, which does not inherit the container's variables.
export -p >"$keys/env"
login=". $keys/env; eval \"\${SSH_ORIGINAL_COMMAND:-exec sh}\""

exec "$(command -v sshd)" -D -e -f /dev/null -h "$keys/host" \
  -o PidFile=none -o AuthenticationMethods=publickey -o "ForceCommand $login" "$@"
