#!/bin/bash
# Every size, offset, type, constant and signature that we declare is the one in nvml.h.
# shellcheck source=tests/nvidia/common.sh
source "$(dirname "$0")/common.sh"

# Each release, with the size of its nvmlProcessInfo_t.
releases=(12.1.105:24 12.2.81:32 12.9.79:24 13.5.79:24)

gpm_request_bytes=$(sed -n 's/.*const GPM_REQUEST_BYTES: usize = \([0-9_]*\);/\1/p' \
    sampler/serve/src/backend/nvml/calls/health.rs | tr -d _)
[[ $gpm_request_bytes ]] || fail "GPM_REQUEST_BYTES is not in sampler/serve/src/backend/nvml/calls/health.rs"

"$target/debug/examples/assertions" >"$work/declarations.c"
count=$(grep -c _Static_assert "$work/declarations.c")

for release in "${releases[@]}"; do
    version=${release%:*}
    IFS=. read -r major minor _ <<<"$version"
    name=nvidia-nvml-dev
    if ((major == 12)); then name+=-cu12; fi
    header=$(find "$(wheel $name "$version")" -name nvml.h)
    cc -std=c11 -fsyntax-only -Wno-deprecated-declarations -isystem "${header%/*}" -DRELEASE=$((100 * major + minor)) \
        -DRECORD_BYTES="${release#*:}" -DGPM_REQUEST_BYTES="$gpm_request_bytes" \
        -include tests/nvidia/assumptions.c "$work/declarations.c" ||
        fail "our declarations differ from nvml.h $version"
    echo "ok: nvml.h $version (${release#*:}-byte records) agrees with $count assertions"
done
