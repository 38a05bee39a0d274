# shellcheck shell=bash
# What the checks share: where things are, and downloads by pinned version.
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

target=$(cargo metadata --no-deps --format-version 1 | jq -r .target_directory)
cache=$target/nvidia
mkdir -p "$cache"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

fail() {
    echo "FAILED: $*" >&2
    exit 1
}

# cached NAME COMMAND...: prints a folder that `COMMAND... FOLDER` has filled, now or earlier.
cached() {
    local folder=$cache/$1
    if [[ ! -d $folder ]]; then
        rm -rf "$folder.partial"
        "${@:2}" "$folder.partial" >&2
        mv "$folder.partial" "$folder"
    fi
    echo "$folder"
}

# wheel PACKAGE VERSION: prints the folder of an unpacked wheel.
wheel() {
    # The older headers are published for x86-64 only, and hold no machine code.
    cached "$1-$2" python3 -m pip install --quiet --root-user-action ignore --no-deps \
        --only-binary :all: --platform manylinux2014_x86_64 "$1==$2" --target
}

# deb PACKAGE VERSION: prints the folder of an unpacked package of Debian's non-free part.
deb() {
    cached "$1-$2" unpack_deb "$1=$2"
}

# Asks the machine's own mirror, with a private state so that the machine's apt stays as it is.
unpack_deb() {
    local state=$work/apt mirror suite
    local apt=(apt-get -qq -o "Dir::Etc::SourceList=$state/sources.list"
        -o "Dir::Etc::SourceParts=$state/none" -o "Dir::State::Lists=$state/lists"
        -o "Dir::Cache=$state/cache" -o Dir::State::status=/dev/null
        -o "APT::Sandbox::User=$(id -un)" -o Acquire::Retries=3)
    if [[ ! -d $state ]]; then
        # shellcheck disable=SC2016 # apt expands it
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' \
            'Component: main' 'Release: bookworm' | sed -n 1p)
        [[ $mirror ]] || fail "apt has no source for Debian 12 (bookworm)"
        mkdir -p "$state"/{lists/partial,cache,none}
        for suite in bookworm trixie; do
            echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
                "$mirror $suite non-free"
        done >"$state/sources.list"
        # The machine's hooks would refresh the machine's caches.
        echo '#clear APT::Update::Post-Invoke; #clear APT::Update::Post-Invoke-Success;' \
            >"$state/no-hooks.conf"
        "${apt[@]}" -c "$state/no-hooks.conf" --error-on=any update
    fi
    (cd "$state" && "${apt[@]}" download "$1") ||
        fail "cannot download $1; if Debian has replaced it, pin the new version"
    dpkg-deb --extract "$state"/*.deb "$2"
    rm "$state"/*.deb
}
