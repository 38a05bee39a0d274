# shellcheck shell=bash
# Builds what both ways of running need: $BASE, a Debian with Slurm, and $STAGE, the installed
# product with the simulated driver and these tests. $work goes away at exit.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
((EUID == 0)) || { echo "the cluster needs root, for its namespaces" >&2; exit 2; }

umask 022
cache=${CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/gpu-sampler-slurm}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
suite=${SUITE:-trixie}
export BASE=$cache/$suite STAGE=$work/opt/stage

# logged COMMAND...: shows its output only if it fails.
logged() {
    "$@" >"$work/log" 2>&1 || { tail -n 30 "$work/log" >&2; exit 1; }
}

mkdir -p "$cache"
logged flock "$cache" tests/slurm/build-root.sh "$BASE" "$suite"
profile=${PROFILE:-dev}
if [[ ${PRODUCT:-} ]]; then
    mkdir "$work/opt"
    cp -a "$PRODUCT" "$STAGE"
else
    logged make install PROFILE="$profile" PREFIX=/opt/stage DESTDIR="$work"
fi
logged cargo build --locked --profile "$profile" -p gpu-sampler-simulator
cp "${CARGO_TARGET_DIR:-target}/${profile/#dev/debug}/libgpu_sampler_simulator.so" "$STAGE/simulator.so"
if [[ " $* " == *" admin-comments "* ]]; then
    logged python3 -m pip install --target "$STAGE/reportseff" reportseff
fi
cp -r tests/slurm "$STAGE/tests"
chmod -R a+rX "$STAGE"
