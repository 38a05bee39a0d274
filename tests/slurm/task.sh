#!/bin/bash
# task.sh FOLDER  One task of a job. Its two workers leave their pids there and wait for `release`.
folder=$1
task=${SLURM_PROCID:-0}
gpus=${SLURM_STEP_GPUS:-${SLURM_JOB_GPUS:-0}}
namespace=$(readlink /proc/self/ns/pid)
trap ': >"$folder/signalled"' USR1

work() {
    trap '' USR1
    echo "$SLURMD_NODENAME $1 $BASHPID $namespace ${gpus%%,*}" >>"$folder/workers"
    # Sleeps without starting a process.
    until [[ -e $folder/release ]]; do read -rt 0.2 <>"$folder/silence"; done
    return 0
}

echo "task $task begins"
work 0 &
work 1 &
until wait; do :; done
echo "task $task ends"
