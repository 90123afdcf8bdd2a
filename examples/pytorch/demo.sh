#!/bin/sh
# Trains on three pods, loses one part-way, and resumes from the last checkpoint.
set -eu
cd "$(dirname "$0")"
exec gpujob run --local --fold -f job.yaml
