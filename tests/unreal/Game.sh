#!/bin/sh
# Launched like a packaged Unreal game. `exec` keeps the process id the trainer was given.
here=$(dirname "$(readlink -f "$0")")
export PYTHONPATH="$here" OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1
exec "${STANDIN_PYTHON:-python3}" -B -m standin "$@"
