# shellcheck shell=bash
# The cgroups of a machine, in the version that $CGROUP names.
# Debian's kernel has no cpuset or memory controller of version 1.
controllers=(cpuacct devices freezer)

# mount_cgroups FOLDER
mount_cgroups() {
    if [[ $CGROUP == v2 ]]; then
        mount -t cgroup2 cgroup2 "$1"
        mkdir "$1"/{init.scope,system.slice}
        echo 0 >"$1/init.scope/cgroup.procs"
        echo +cpu +cpuset +memory >"$1/cgroup.subtree_control"
        return
    fi
    mount -t tmpfs tmpfs "$1"
    for controller in "${controllers[@]}"; do
        mkdir "$1/$controller"
        mount -t cgroup -o "$controller" cgroup "$1/$controller"
    done
}

# enter_cgroup NAME: makes it in each hierarchy.
enter_cgroup() {
    local hierarchies=(.)
    if [[ $CGROUP == v1 ]]; then hierarchies=("${controllers[@]}"); fi
    for hierarchy in "${hierarchies[@]}"; do
        mkdir "/sys/fs/cgroup/$hierarchy/$1"
        echo 0 >"/sys/fs/cgroup/$hierarchy/$1/cgroup.procs"
    done
}
