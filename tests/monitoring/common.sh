# shellcheck shell=bash
# Builds the program, and unpacks Debian's Prometheus and node_exporter under target/. Needs curl, and
# apt's package lists.
set -euo pipefail
cd "$(dirname "$0")/../.."
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
tools=$target/metrics-tools
work=$(mktemp -d)
trap 'jobs -p | xargs -r kill 2>/dev/null || true; wait; rm -rf "$work"' EXIT
export GPU_SAMPLER_RUN_DIR=$work

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

await() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || fail "gave up waiting for: $*"
        sleep 0.05
    done
}

fetch_tools() {
    local packages=(prometheus prometheus-node-exporter) deb
    # Newer releases have split promtool off.
    if [[ $(apt-cache show promtool 2>/dev/null) ]]; then packages+=(promtool); fi
    (cd "$work" && apt-get download -qq "${packages[@]}")
    mkdir -p "$tools"
    for deb in "$work"/*.deb; do dpkg-deb -x "$deb" "$tools"; done
    touch "$tools/complete"
}

[[ -e $tools/complete ]] || fetch_tools
cargo build --locked --quiet -p gpu-sampler
# shellcheck disable=SC2034 # for the scripts that source this
sampler=$target/debug/gpu-sampler
