#!/bin/bash
# deb.sh TREE VERSION-RELEASE ARCH FOLDER  Packs the tree, for `make deb`.
set -euo pipefail
here=$(dirname "$0") tree=$1 version=$2 folder=$4
declare -A debian_name=([x86_64]=amd64 [aarch64]=arm64)
arch=${debian_name[$3]}

umask 022
mkdir -p "$folder"
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
cp -a "$tree/." "$root"
mkdir "$root/DEBIAN"

# Debian's conventions.
mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
find "$root/usr/lib" -type f ! -name gpu-sampler -exec chmod 644 {} +
cp "$root"/usr/share/doc/gpu-sampler/{LICENSE-MIT,copyright}
printf '\nOr, at your option, /usr/share/common-licenses/Apache-2.0.\n' >>"$root/usr/share/doc/gpu-sampler/copyright"

# dpkg-shlibdeps would ask for this machine's glibc, and for NVIDIA's library in place of the proxy.
glibc=$(find "$root"/usr/{bin,lib} -type f \( -name gpu-sampler -o -name '*.so*' \) -exec readelf -V {} + |
    grep -oP 'GLIBC_\K[\d.]+' | sort -V | tail -n 1)
cat >"$root/DEBIAN/control" <<CONTROL
Package: gpu-sampler
Version: $version
Architecture: $arch
Maintainer: ${MAINTAINER:-The gpu-sampler contributors}
Installed-Size: $(du -sk --apparent-size "$root/usr" | cut -f1)
Depends: libc6 (>= $glibc)
Suggests: python3
Section: admin
Priority: optional
Description: $(sed '2,$s/^/ /' "$here/description")
CONTROL
echo "libgpu_sampler 0 gpu-sampler (>= ${version%-*})" >"$root/DEBIAN/shlibs"
echo "activate-noawait ldconfig" >"$root/DEBIAN/triggers"
# No postrm, or dpkg would remember the package until it is purged.
cat - "$here/before-removal.sh" >"$root/DEBIAN/prerm" <<'PRERM'
#!/bin/sh
set -e
[ "$1" = remove ] || exit 0
PRERM
chmod 755 "$root/DEBIAN/prerm"
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum) >"$root/DEBIAN/md5sums"

# Old versions of dpkg cannot read zstd, which Ubuntu's would choose.
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$folder/gpu-sampler_${version}_$arch.deb"
