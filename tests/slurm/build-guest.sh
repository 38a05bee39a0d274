#!/bin/bash
# build-guest.sh ROOT FOLDER  Installs QEMU and a kernel in a copy of ROOT, so that the machine needs
# neither, unless this same script already has.
set -euo pipefail
root=$1 guest=$2
cat "$0" "$root/built-by" | cmp -s - "$guest/built-by" && exit

install_packages() {
    set -eu
    cd /tmp
    apt-get update
    apt-get install -y --no-install-recommends qemu-system-x86 busybox-static kmod
    apt-get download "$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $2 }')"
    dpkg-deb --extract linux-image-*.deb kernel
    ln -s usr/lib kernel/lib
    version=$(ls kernel/lib/modules)
    depmod -b kernel "$version"
    cp kernel/boot/vmlinuz-* /vmlinuz
    mkdir -p /initrd/{bin,modules,root}
    cp /bin/busybox /initrd/bin
    order=10
    for module in $(modprobe -d kernel -S "$version" -aD virtio_blk crc32c_generic ext4 overlay fuse |
        awk '/^insmod/ && !seen[$2]++ { print $2 }'); do
        order=$((order + 1))
        busybox xzcat "$module" >"/initrd/modules/$order.ko"
    done
    rm -r kernel ./*.deb
    apt-get clean
}

rm -rf --one-file-system "$guest"
cp -a "$root" "$guest"
rm "$guest/built-by"
unshare --mount --pid --fork --kill-child chroot "$guest" env DEBIAN_FRONTEND=noninteractive LC_ALL=C \
    bash -c "mount -t proc proc /proc; $(declare -f install_packages); install_packages"
cat "$0" "$root/built-by" >"$guest/built-by"
