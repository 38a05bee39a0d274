#!/bin/bash
# run-cgroup2.sh [stock|proxy|both] [CASE...]  As run.sh, but in an emulated machine with cgroup v2,
# where Slurm confines jobs and their devices. As run-cgroup1.sh, it has cgroup v1.
# Needs x86-64 and mke2fs too. LOGS has no effect.
# shellcheck source=tests/slurm/stage.sh
source "$(dirname "$0")/stage.sh"

cgroup=v2 unused=cgroup_no_v1=all
if [[ $0 == *cgroup1.sh ]]; then cgroup=v1 unused=; fi
guest=$cache/guest
logged flock "$cache" tests/slurm/build-root.sh "$cache/trixie" trixie
logged flock "$cache" tests/slurm/build-guest.sh "$cache/trixie" "$guest"
# shellcheck disable=SC2016 # the inner shell expands them
logged flock "$cache" sh -c '[ "$1" -nt "$0/built-by" ] ||
    { mke2fs -q -F -t ext4 -O ^has_journal -d "$0" "$1.draft" 3G && mv "$1.draft" "$1"; }' "$BASE" "$guest/$suite.img"

initrd=$work/initrd
cp -a "$guest/initrd" "$initrd"
mv "$STAGE" "$initrd/stage"
rm "$initrd"/stage/lib/*.a
cat >"$initrd/init" <<'INIT'
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t devtmpfs dev /dev
for module in /modules/*; do insmod "$module"; done
mount -t ext4 /dev/vda /root
mount --move /dev /root/dev
cp -a /stage /boot.sh /root/opt
exec switch_root /root /bin/bash /opt/boot.sh
INIT
chmod +x "$initrd/init"
cat >"$initrd/boot.sh" <<BOOT
export PATH=/usr/sbin:/usr/bin BASE=/ STAGE=/opt/stage SHARED=/run CGROUP=$cgroup CONTAIN=${CONTAIN:-} JOBS=${JOBS:-3}
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t tmpfs tmpfs /run
source /opt/stage/tests/cgroups.sh
mount_cgroups /sys/fs/cgroup
stty -F /dev/ttyS1 -opost
/opt/stage/tests/machine.sh controller python3 /opt/stage/tests/main.py ${*@Q} >/dev/ttyS1 2>&1
echo \$? >/dev/ttyS2
stty -F /dev/ttyS1 -opost # waits for the output to drain
busybox poweroff -f
BOOT

# QEMU runs with the guest's folder as its root, and sees $work as /mnt.
(cd "$initrd" && find . | bin/busybox cpio -o -H newc 2>/dev/null) >"$work/initrd.cpio"
# shellcheck disable=SC2016 # the inner shell expands them
unshare --mount --net sh -c 'mount --bind "$1" "$2/mnt" && shift && exec chroot "$@"' - "$work" \
    "$guest" qemu-system-x86_64 -accel tcg -smp 2 -m 4G -nodefaults -nic none -display none \
    -no-reboot -kernel /vmlinuz -initrd /mnt/initrd.cpio \
    -append "console=ttyS0 quiet panic=-1 $unused mitigations=off norandmaps init_on_alloc=0" \
    -drive "file=/$suite.img,format=raw,if=virtio,snapshot=on" \
    -serial file:/mnt/console -serial stdio -serial file:/mnt/status </dev/null
status=$(tr -dc 0-9 <"$work/status")
[[ $status ]] || cat "$work/console" >&2
exit "${status:-1}"
