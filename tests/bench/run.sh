#!/bin/bash
# Prints the table of docs/guarantees.md, from a real Slurm with the simulated driver.
# Needs what the test cluster needs, jq, and an idle machine.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# measure AT_ONCE CASE...
measure() {
    PROFILE=release JOBS=$1 LOGS=$work/logs tests/slurm/run.sh both "${@:2}" >"$work/report" ||
        { cat "$work/report" >&2; exit 1; }
    mv "$work"/logs/*-bench-* "$work"
    rm -r "$work/logs"
}

# row CASE FIGURE UNIT TITLE: each side's median.
row() {
    printf '| %s |' "$4"
    for side in stock proxy; do
        printf ' %.1f %s |' "$(jq ".$2 | sort | .[length / 2 | floor]" "$work/$side-bench-$1/figures.json")" "$3"
    done
    echo
}

# These count calls and processor time, which a neighbour does not change.
measure 4 bench-light-node bench-busy-node
measure 1 bench-poll bench-step

echo "| Measure, with a simulated driver | Stock Slurm | With hooks and proxy |"
echo "|---|---|---|"
row light-node calls "a second" "8 jobs of 2 processes: driver calls"
row light-node processor "ms a second" "The same: processor time"
row light-node memory MiB "The same: memory"
row busy-node calls "a second" "8 jobs of 32 processes: driver calls"
row busy-node processor "ms a second" "The same: processor time"
row busy-node memory MiB "The same: memory"
row poll poll ms "A poll of a step with 64 processes, through \`sstat\`"
row step start ms "A step's start"
row step end ms "A step's end"
