#!/bin/sh
# Trains on three pods, loses a rank part-way, and restarts in place from the last checkpoint.
set -eu
cd "$(dirname "$0")"
# Each pod gets a GPU that is only counted, so that the run ends with an account of its GPU time.
sed "s|gpus: 0|gpus: 1|" job.yaml | CUDA_VISIBLE_DEVICES= gpujob run --local --fold -f -
