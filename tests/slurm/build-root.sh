#!/bin/bash
# build-root.sh FOLDER SUITE  Installs that Debian with Slurm there, unless this same script already has.
set -euo pipefail
root=$1 suite=$2
cmp -s "$0" "$root/built-by" && exit

# shellcheck disable=SC2016 # apt expands it
mirror=${MIRROR:-$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)}
[[ $mirror ]] || { echo "apt knows no Debian mirror: run apt-get update, or set MIRROR" >&2; exit 1; }

# This machine's apt does it, so that its settings for the mirror apply.
download_packages() (
    cd "$root/packages"
    mkdir -p {lists,archives}/partial contrib
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main contrib" >sources.list
    apt=(apt-get -y -o "Dir::Etc::sourcelist=$PWD/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::Cache=$PWD"
        -o "Dir::State::lists=$PWD/lists" -o "Dir::State::status=$root/var/lib/dpkg/status")
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends munge slurmd slurmctld slurmdbd \
        slurm-client slurm-wlm-mysql-plugin slurm-wlm-nvml-plugin mariadb-server \
        slurm-wlm-rsmi-plugin librocm-smi-dev rocm-smi \
        busybox dbus hwloc-nox iproute2 patchelf procps python3 systemd util-linux-extra
    cd contrib
    "${apt[@]}" download libhwloc-contrib-plugins python3-pynvml
)

install_packages() {
    set -eu
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    echo force-unsafe-io >/etc/dpkg/dpkg.cfg.d/fast
    apt-get install -y --no-install-recommends -o Dir::Etc::sourcelist=/dev/null /packages/archives/*.deb
    # Only unpacked, because they depend on NVIDIA's driver.
    for package in /packages/contrib/*.deb; do dpkg-deb --extract "$package" /opt/contrib; done
    rm -r /packages
    apt-get clean
    useradd --create-home --uid 2000 jobuser
}

rm -rf --one-file-system "$root"
mkdir -p "$root/packages"
# Whatever these mount goes away with their namespace.
private=(unshare --mount --pid --fork --kill-child)
"${private[@]}" --mount-proc debootstrap --variant=minbase --components=main,contrib "$suite" "$root" "$mirror"
cp /etc/hosts "$root/etc/hosts"
download_packages
"${private[@]}" chroot "$root" env DEBIAN_FRONTEND=noninteractive LC_ALL=C \
    bash -c "mount -t proc proc /proc; $(declare -f install_packages); install_packages"
cp "$0" "$root/built-by"
