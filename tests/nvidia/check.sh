#!/bin/bash
# Ties our declarations, our simulated driver and our binary to what NVIDIA ships.
# Usage: check.sh [header] [client] [libraries]
# Needs Debian 12 with binutils, gcc, jq and python3-pip. No GPU driver may be loaded.
set -euo pipefail
cd "$(dirname "$0")/../.."

checks=("$@")
((${#checks[@]})) || checks=(header client libraries)
for check in "${checks[@]}"; do
    [[ $check =~ ^(header|client|libraries)$ ]] || {
        echo "usage: $0 [header] [client] [libraries]" >&2
        exit 2
    }
done

cargo build --quiet --locked --workspace --lib --bins --examples
for check in "${checks[@]}"; do
    "tests/nvidia/$check.sh"
done
