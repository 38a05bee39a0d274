#!/bin/bash
# try-job.sh [PROGRAM [FOLDER]]  Shows `job` and `report` without a cluster. This script plays Slurm's
# part, and the GPUs are simulated. The hooks, the agent and the records are real. An empty FOLDER keeps them.
set -euo pipefail
program=$(realpath "${1:-$(dirname "$0")/../../target/release/gpu-sampler}")
work=$(realpath "${2:-$(mktemp -d)}")
[[ ${2:-} ]] || trap 'rm -rf "$work"' EXIT
mkdir "$work/records"
unset GPU_SAMPLER_LIBRARY
export GPU_SAMPLER_SIMULATE=$work/gpus.toml GPU_SAMPLER_RUN_DIR=$work/run GPU_SAMPLER_REPORT_DIR=$work/records
export GPU_SAMPLER_STATE_DIR=$work/state
export SLURM_JOB_ID=1234 SLURM_JOB_USER=alice SLURM_JOB_ACCOUNT=vision SLURM_JOB_PARTITION=gpu
export SLURMD_NODENAME=node1 SLURM_JOB_GPUS=0,1,2,3 CUDA_VISIBLE_DEVICES=GPU-0,GPU-1,GPU-2,GPU-3

# show PERCENT: the step keeps the first of four GPUs this busy.
show() {
    {
        echo "[[gpu]]"
        echo "uuid = 'GPU-0'"
        echo "power_milliwatts = 600000"
        echo "process = [{ pid = $worker, memory_bytes = $((30 << 30)), sm_percent = $1 }]"
        printf "[[gpu]]\nuuid = 'GPU-%s'\n" 1 2 3
    } >"$work/draft"
    mv "$work/draft" "$GPU_SAMPLER_SIMULATE"
}

hook() (exec -a "gpu-sampler-$1" "$program")

# A step is a process with slurmstepd's name and title. It waits for its input to end.
ln -s "$BASH" "$work/slurmstepd"
exec 3> >(exec -a "slurmstepd: [$SLURM_JOB_ID.batch]" "$work/slurmstepd" -c 'read -r')
worker=$!

show 20
hook prolog
for percent in 20 50 90 95 95 90 95 60; do
    show $percent
    sleep 1
done
hook epilog
exec 3>&-
until grep -rqs '"state":"ended"' "$work/records/jobs" --exclude='.*'; do sleep 0.1; done

"$program" job
echo
"$program" report --by user
