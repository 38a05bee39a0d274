#!/bin/bash
# machine.sh NAME COMMAND...  Runs the command on a machine of its own: a throwaway copy of $BASE
# with its own processes, devices and host name. It shares the network, and $SHARED as /shared.
# With CGROUP it gets its own cgroup tree, and with SYSTEMD too, systemd as its first process,
# which runs until it is killed.
set -euo pipefail
name=$1
# shellcheck source=tests/slurm/cgroups.sh
source "$(dirname "$0")/cgroups.sh"

if (($$ != 1)); then
    # unshare ignores an interrupt, so it is tied to the life of its caller.
    exec setpriv --pdeathsig KILL unshare --mount --pid --uts --ipc --fork --kill-child setsid "$0" "$@"
fi
if [[ ${CGROUP:-} && $HOSTNAME != "$name" ]]; then
    enter_cgroup "$name"
    HOSTNAME=$name exec unshare --cgroup "$0" "$@"
fi
shift

scratch=$SHARED/scratch
mkdir -p "$scratch" "$SHARED/munge"
mount -t tmpfs tmpfs "$scratch"
mkdir "$scratch"/{upper,work,root}
mount -t overlay overlay -o "lowerdir=$BASE,upperdir=$scratch/upper,workdir=$scratch/work" "$scratch/root"
cd "$scratch/root"
mount -t proc proc proc
mount -t tmpfs -o mode=755 tmpfs proc/driver
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs dev
mount -t tmpfs -o mode=755 tmpfs run
mkdir -p base opt/stage shared run/munge dev/shm dev/nvidia-caps
mount --bind -o ro "$BASE" base
mount --bind -o ro "$STAGE" opt/stage
mount --bind "$SHARED" shared
mount --bind "$SHARED/munge" run/munge
for device in null:1:3 zero:1:5 random:1:8 urandom:1:9 tty:5:0 fuse:10:229 nvidia0:195:0 nvidia1:195:1; do
    IFS=: read -r file major minor <<<"$device"
    mknod -m 666 "dev/$file" c "$major" "$minor"
done
ln -s /proc/self/fd dev/fd
echo "127.0.0.1 localhost $name" >etc/hosts
echo "$name" | tee etc/hostname >proc/sys/kernel/hostname
: >etc/resolv.conf
if [[ ${CGROUP:-} ]]; then mount_cgroups sys/fs/cgroup; fi

export PATH=/usr/sbin:/usr/bin:/sbin:/bin
pivot_root . mnt
hash -r
umount --lazy /mnt
cd /tmp
ulimit -c 0
clean=(env -i PATH=/usr/sbin:/usr/bin LC_ALL=C PYTHONUNBUFFERED=1 PYTHONPYCACHEPREFIX=/shared/pycache
    BASE=/base STAGE=/opt/stage SHARED=/shared "CGROUP=${CGROUP:-}" "CONTAIN=${CONTAIN:-}"
    "JOBS=${JOBS:-}")
if [[ ${SYSTEMD:-} ]]; then
    "${clean[@]}" "$@" &
    exec env -i container=other /usr/lib/systemd/systemd --unit=dbus.service
fi
# Not exec: this shell reaps the orphans.
"${clean[@]}" "$@"
exit
