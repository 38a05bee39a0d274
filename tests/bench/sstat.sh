#!/bin/bash
# sstat.sh proxy|stock  Times sstat on a real step with 64 pids and 8 simulated GPUs, whose driver
# takes 0.5 ms for each call. Prints microseconds, one call to a line. Needs what the cluster needs.
set -euo pipefail
[[ $# == 1 && $1 =~ ^(proxy|stock)$ ]] || { echo "usage: sstat.sh proxy|stock" >&2; exit 2; }

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
PROFILE=release LOGS=$work/logs "$(dirname "$0")/../slurm/run.sh" "$1" sstat-time >"$work/report" ||
    { cat "$work/report" >&2; exit 1; }
cat "$work/logs/$1-sstat-time/microseconds"
