#!/bin/bash
# contents.sh PACKAGE...  Checks each .deb or .rpm without installing it: its files, what it tells
# the package manager, its symbol versions, and that its program takes a simulated sample.
# GLIBC is the newest version that it may need: 2.28 by default, this machine's if it is empty.
# Another architecture takes qemu-user and Debian's libc6-*-cross.
set -euo pipefail
(($#)) || { echo "usage: $0 PACKAGE..." >&2; exit 2; }
glibc=${GLIBC-2.28}
glibc=${glibc:-$(getconf GNU_LIBC_VERSION | cut -d' ' -f2)}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root proxy=$work/root/usr/lib/gpu-sampler/proxy

# same WHAT FOUND WANTED
same() {
    [[ $2 == "$3" ]] || { printf '%s: %s:\n%s\nwanted:\n%s\n' "$package" "$1" "$2" "$3" >&2; exit 1; }
}

newest_glibc() {
    grep -oP 'GLIBC_\K[\w.]+' | sort -V | tail -n 1
}

open_deb() {
    lib=lib zsh=vendor-completions licences=doc
    dpkg-deb --extract "$package" "$root"
    declared=$(dpkg-deb --field "$package" Depends | sed -E 's/^libc6 \(>= ([0-9.]+)\)$/\1/')
    same "relations" "$(dpkg-deb --field "$package" | grep -E '^(Provides|Pre-Depends|Recommends|Replaces)')" ""
    same "offered libraries" "$(dpkg-deb --info "$package" shlibs | cut -d' ' -f1,2)" "libgpu_sampler 0"
    same "owners" "$(dpkg-deb --contents "$package" | awk '{ print $2 }' | sort -u)" root/root
}

open_rpm() {
    lib=lib64 zsh=site-functions licences=licenses
    rpm2archive - <"$package" | tar -xzC "$root"
    declared=$(rpm -qp --requires "$package" | newest_glibc)
    # All that RHEL 8 has on every node.
    local basic='^(lib(c|dl|m|pthread|rt|util|gcc_s)\.so|ld-linux|rtld\(GNU_HASH|/bin/sh$|/sbin/ldconfig$'
    basic+='|rpmlib\((CompressedFileNames|FileDigests|PayloadFilesHavePrefix)\))'
    same "requirements" "$(rpm -qp --requires "$package" | grep -Ev "$basic")" ""
    same "provides" "$(rpm -qp --provides "$package" | grep -Ev '^(pkgconfig\()?gpu-sampler\b')" \
        "libgpu_sampler.so.0()(64bit)"
    same "owners" "$(rpm -qp --qf '[%{FILEUSERNAME}/%{FILEGROUPNAME}\n]' "$package" | sort -u)" root/root
}

check_files() (
    cd "$root/usr"
    ls -L bin/gpu-sampler{,-health-check,-prolog,-epilog,-mail} lib/gpu-sampler/serve/gpu-sampler \
        include/gpu_sampler.h "$lib"/libgpu_sampler.{a,so,so.0} \
        share/gpu-sampler/{hardware-check/check.py,monitoring/{alerts.yml,dashboard.json,gpu-sampler-metrics.timer}} \
        share/gpu-sampler/{actions/warn.py,sweep/gpu-sampler-sweep.timer} \
        share/man/man1/gpu-sampler{,-run,-top,-sweep}.1.gz share/bash-completion/completions/gpu-sampler \
        share/zsh/"$zsh"/_gpu-sampler share/fish/vendor_completions.d/gpu-sampler.fish \
        share/"$licences"/gpu-sampler/LICENSE-{MIT,APACHE,THIRD-PARTY.gz} >/dev/null
    same "pkg-config's libdir" "$(pkg-config --variable=libdir "$lib/pkgconfig/gpu-sampler.pc")" "/usr/$lib"
    same "the drop-in's library" "$(grep -v '^#' share/gpu-sampler/zz-gpu-sampler.conf | grep -o '\S*\.so' | sort -u)" \
        /usr/lib/gpu-sampler/proxy/slurm-preload.so
    # Nothing where the loader or systemd would look.
    same "top folders" "$(ls "$root")" usr
    same "NVML's names" "$(echo "$proxy"/* && find . -name '*nvidia-ml*' ! -path './lib/gpu-sampler/proxy/*')" \
        "$proxy/libnvidia-ml.so $proxy/libnvidia-ml.so.1 $proxy/librocm_smi64.so $proxy/slurm-preload.so"
    same "active settings" "$(find . -name systemd -o -name 'ld.so*')" ""
    same "modes" "$(find . ! -type l ! -perm 644 ! -perm 755 -o -name gpu-sampler ! -path './share/*' -type f ! -perm 755)" ""
)

check_binaries() {
    local binary binaries=("$root/usr/bin/gpu-sampler" "$root/usr/$lib/libgpu_sampler.so.0" "$proxy"/*
        "$root/usr/lib/gpu-sampler/serve/gpu-sampler")
    needed=$(readelf -V "${binaries[@]}" | newest_glibc)
    same "newest glibc symbol" "$(printf '%s\n' "$needed" "$glibc" | sort -V | tail -n 1)" "$glibc"
    same "declared glibc" "$declared" "$needed"
    same "architectures" "$(readelf -h "${binaries[@]}" | grep Machine: | sort -u | wc -l)" 1
    for binary in "${binaries[@]}"; do
        same "stack of ${binary##*/}" "$(readelf -lW "$binary" | awk '/GNU_STACK/ { print $7 }')" RW
    done
    same "exports of the preloaded library" "$(readelf -W --dyn-syms "$proxy/slurm-preload.so" | awk '/FUNC/ && !/ UND /')" ""
    for binary in "${binaries[1]}" "$proxy"/lib*; do
        same "soname" "$(readelf -d "$binary" | grep -oP 'soname: \[\K[^]]+')" "${binary##*/}"
        same "NODELETE in ${binary##*/}" "$(readelf -d "$binary" | grep -c NODELETE)" 1
    done
}

check_sample() {
    local program=$root/usr/bin/gpu-sampler arch=x86_64
    [[ $(readelf -h "$program") != *AArch64* ]] || arch=aarch64
    how=natively
    if [[ $arch != "$(uname -m)" ]]; then
        # The sampler is started through this too, since the kernel cannot run it.
        printf '#!/bin/sh\nexec %s -L /usr/%s-linux-gnu %s "$@"\n' "$(command -v "qemu-$arch")" $arch "$program" >"$work/emulated"
        chmod +x "$work/emulated"
        program=$work/emulated how="under qemu-$arch"
    fi
    # 535.54.03 writes the 32-byte records.
    same "sample" "$(GPU_SAMPLER_RUN_DIR=$work/run GPU_SAMPLER_BINARY=$program "$program" --once --json --simulate 535.54.03 |
        jq -c '[.driver.process_record_bytes, (.gpus[0].processes[0] | .pid, .memory_bytes), .problems]')" \
        '[32,3342,144392192,[]]'
}

for package; do
    rm -rf "$root"
    mkdir "$root"
    "open_${package##*.}"
    check_files
    check_binaries
    check_sample
    echo "ok: $package needs glibc $needed, and samples $how"
done
