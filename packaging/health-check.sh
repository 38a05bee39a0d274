#!/bin/sh
# For Slurm's HealthCheckProgram: drains this node if its GPU driver is dead or hung, within 30 s.
# It exits 1 then. With --no-drain it leaves the node alone, for NHC.
set -u
PATH=${PATH:+$PATH:}/usr/local/bin:/usr/bin:/bin
sampler=$(dirname "$(readlink -f "$0")")/gpu-sampler
node=${SLURMD_NODENAME:-$(uname -n | cut -d . -f 1)}

case ${1:-} in
'' | --no-drain) ;;
*) echo "usage: ${0##*/} [--no-drain]" >&2; exit 2 ;;
esac

# One crash is no dead driver, so it gets three tries. The deadlines leave room to get past a GPU
# that hangs, and the outer one leaves Slurm's commands 6 s.
# shellcheck disable=SC2016 # the inner shell expands them
samples=$(timeout --kill-after=1 20 sh -c 'for _ in 1 2 3; do
    "$0" --once --json --timeout 7s --start-timeout 16s
    status=$?
    [ "$status" -gt 2 ] || break
done; exit "$status"' "$sampler")
status=$?

# The last problem's kind and call. Quotes in the driver's text are escaped, and cannot match.
problem=$(printf '%s\n' "$samples" |
    sed -n '$s/.*{"kind":"\([a-z_]*\)","gpu":[^,]*,"gpu_index":[^,]*,"call":"\{0,1\}\([A-Za-z0-9_]*\).*/\1 in \2/p')
problem=${problem% in null}

# A sample is not enough if it cost a sampler that cannot be killed, or if no GPU answered.
case $status:$(printf '%s\n' "$samples" | tail -n 1) in
[01]:*'"stuck":'[1-9]*) problem=${problem:-stuck} ;;
[01]:*'"status":"ok"'*) exit 0 ;;
esac
case $status:$problem in
3:off) exit 0 ;;
124: | 137:) problem=hang ;;
3:no_library | 3:no_sampler | 3:no_resources | 2:* | *:)
    echo "${0##*/}: could not check the driver: ${problem:-$sampler exited $status}" >&2
    exit 2
    ;;
esac
reason="gpu-sampler: the GPU driver is dead or hung ($problem); run gpu-sampler doctor"

if [ $# = 0 ]; then
    # The same program runs on nodes without GPUs, and an admin's own reason must stay.
    # Without an answer, the next run drains it.
    listing=$(timeout 3 sinfo --noheader --Node --nodes="$node" --format='%T %G')
    case $listing in
    '' | drain* | down*) ;;
    *gpu*) timeout 3 scontrol update NodeName="$node" State=DRAIN Reason="$reason" ;;
    *) exit 0 ;;
    esac
fi
echo "$reason"
exit 1
