#!/bin/bash
# Remake results/: every experiment, two at a time; then, unless --quick, every benchmark alone.
set -euo pipefail
cd "$(dirname "$0")/.."

modules() { grep -l 'study(__file__' "$@" | sed 's/\.py$//; s|/|.|'; }
modules experiments/*.py scripts/demo_figure.py | xargs -P 2 -I MODULE python -m MODULE "$@"
if [[ " $* " != *" --quick "* ]]; then
    modules scripts/benchmark_*.py | grep -v gpu | xargs -I MODULE python -m MODULE "$@"
fi
