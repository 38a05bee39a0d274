#!/bin/bash
# libgcc-stub.sh ARCH FILE  Makes a stand-in for libgcc_s to link against. It is not shipped.
# Zig would link an unwinder of its own. That crashes when glibc's unwinds a thread, as Python has it do at exit.
set -euo pipefail
source=${2%.so}.c
printf 'void _Unwind_%s(void) {}\n' Backtrace DeleteException FindEnclosingFunction GetCFA GetDataRelBase GetIP \
    GetIPInfo GetLanguageSpecificData GetRegionStart GetTextRelBase RaiseException Resume SetGR SetIP >"$source"
cargo-zigbuild zig cc -- -target "$1-linux-gnu" -shared -nostdlib -Wl,-soname,libgcc_s.so.1 -o "$2" "$source"
