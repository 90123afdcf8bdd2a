#!/bin/sh
# Trains on three pods, loses a rank part-way, and restarts in place from the last checkpoint.
set -eu
cd "$(dirname "$0")"
exec gpujob run --local --fold -f job.yaml
