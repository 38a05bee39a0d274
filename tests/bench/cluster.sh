#!/bin/bash
# cluster.sh proxy|stock CASE  Runs a case of tests/slurm/cases/timing.py, and prints its microseconds.
# Needs what the cluster needs.
set -euo pipefail
[[ $# == 2 && $1 =~ ^(proxy|stock)$ ]] || { echo "usage: cluster.sh proxy|stock CASE" >&2; exit 2; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
PROFILE=release LOGS=$work/logs "$(dirname "$0")/../slurm/run.sh" "$1" "$2" >"$work/report" ||
    { cat "$work/report" >&2; exit 1; }
cat "$work/logs/$1-$2/microseconds"
