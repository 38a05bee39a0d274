#!/bin/bash
# Real libraries load under our filter, export what we rely on, and report the missing driver.
# shellcheck source=tests/nvidia/common.sh
source "$(dirname "$0")/common.sh"

packages=(
    "libnvidia-tesla-470-ml1 470.256.02-1~deb12u1"
    "libnvidia-ml1 535.261.03-1"
    "libnvidia-ml1 550.163.01-2"
)

# A failed nvmlInit tries to create device nodes, so it must not run as root.
unprivileged=()
((EUID)) || unprivileged=(setpriv --reuid 65534 --regid 65534 --clear-groups --no-new-privs)
chmod 755 "$work"
install -m 755 "$target/debug/gpu-sampler" "$work"

# Prints a pattern for the symbols of which the sampler needs one, to do without symbol $1.
alternatives() {
    case $1 in
    *RunningProcesses*) echo "${1%_v?}(_v2|_v3)?" ;;
    nvmlDeviceGetMemoryInfo*) echo "nvmlDeviceGetMemoryInfo(_v2)?" ;;
    *UtilizationInfo) echo nvmlDeviceGetProcessUtilization ;;
    *GetTemperatureV) echo nvmlDeviceGetTemperature ;;
    *ClocksEventReasons) echo nvmlDeviceGetCurrentClocksThrottleReasons ;;
    nvmlInit*) echo "nvmlInit(_v2|WithFlags)" ;;
    *) echo "$1" ;;
    esac
}

check_symbols() {
    local driver=$1 library=$2 symbol declared absent=0
    nm --dynamic --defined-only --just-symbols "$library" >"$work/exported"
    declared=$("$target/debug/examples/symbols")
    for symbol in $declared; do
        grep -qx "$symbol" "$work/exported" && continue
        absent=$((absent + 1))
        # GPM is younger than 470. Without it a slice's utilisation is unknown.
        [[ $symbol == nvmlGpm* && $driver == 470.* ]] && continue
        # So are these, which are only relayed. A monitor learns that the driver lacks them.
        [[ $symbol =~ ^nvmlDeviceGet(NumGpuCores|PcieSpeed)$ && $driver == 470.* ]] && continue
        [[ $symbol == nvmlDeviceGetC2cModeInfoV && $driver =~ ^(470|535)\. ]] && continue
        grep -qxE "$(alternatives "$symbol")" "$work/exported" ||
            fail "driver $driver has neither $symbol nor a fallback"
    done
    echo "ok: driver $driver lacks $absent of $(wc -w <<<"$declared") symbols, and none that we need"
}

# The filter waits for nvmlInit only where this helper is setuid, so it must be NVML's.
check_device_helper() {
    local driver=$1 library=$2 helper
    helper=$(sed -n 's/.*const DEVICE_HELPER: &str = "\(.*\)";/\1/p' sampler/serve/src/confine.rs)
    # The compiler may pack other text in front of a string, so only its end counts.
    strings "$library" | grep /nvidia-modprobe >"$work/helpers" || true
    if [[ ! $helper || ! -s $work/helpers ]] || grep -qv "$helper\$" "$work/helpers"; then
        fail "driver $driver runs '$(<"$work/helpers")', and we look for '$helper'"
    fi
    echo "ok: driver $driver runs $helper"
}

check_once() {
    local driver=$1 library=$2 status=0
    # By its name, as on a real node.
    local once=("${unprivileged[@]}" env -i "LD_LIBRARY_PATH=${library%/*}"
        "GPU_SAMPLER_RUN_DIR=$work/run" "$work/gpu-sampler" --once)

    "${once[@]}" >"$work/text" 2>&1 || status=$?
    if ((status != 3)) || ! grep -q "driver not loaded" "$work/text"; then
        fail "with driver $driver, --once exits $status and says: $(<"$work/text")"
    fi

    "${once[@]}" --json >"$work/json" || (($? == 3))
    jq -e '.source == "nvml" and .sampler.strikes == 0
        and [.problems[] | [.kind, .call]] == [["driver_not_loaded", "nvmlInit_v2"]]' \
        "$work/json" >/dev/null || fail "with driver $driver, --json says: $(<"$work/json")"
    echo "ok: with driver $driver, --once exits 3 with \"driver not loaded\""
}

# A sampler that cannot start does not say whether it was confined, so a witness is loaded with it.
check_confinement() {
    local driver=$1 library=$2 witness=$work/witness.so
    cc -shared -fPIC -Wall -Werror -o "$witness" tests/nvidia/witness.c \
        -Wl,--no-as-needed "$library" -Wl,-rpath,"${library%/*}"
    chmod 755 "$witness"
    "${unprivileged[@]}" env -i "GPU_SAMPLER_RUN_DIR=$work/run" \
        "$work/gpu-sampler" --once --library "$witness" >"$work/text" 2>&1 || true
    grep -q "driver not loaded" "$work/text" ||
        fail "driver $driver did not start under our filter: $(<"$work/text")"
    echo "ok: driver $driver loads and answers under our seccomp filter"
}

for entry in "${packages[@]}"; do
    read -r name version <<<"$entry"
    driver=${version%%-*}
    package=$(deb "$name" "$version")
    library=$work/$driver/libnvidia-ml.so.1
    install -D -m 755 "$(find "$package" -type f -name "libnvidia-ml.so.$driver")" "$library"
    check_symbols "$driver" "$library"
    check_device_helper "$driver" "$library"
    check_once "$driver" "$library"
    check_confinement "$driver" "$library"
done
