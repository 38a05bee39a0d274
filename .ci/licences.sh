#!/bin/bash
# Fails if a crate that goes into the build offers no permissive licence.
set -euo pipefail
cd "$(dirname "$0")/.."

# Each side of an AND must name one of these.
allowed='(^|[ (/])(0BSD|Apache-2[.]0|BSD-[23]-Clause|ISC|MIT|Unicode-3[.]0|Zlib)($|[ )/])'
cargo tree --locked --workspace --edges no-dev --no-dedupe --prefix none --format '{p}|{l}' | sort -u |
    awk -F '|' -v allowed="$allowed" 'NF {
        crates++
        for (i = split($2 " ", terms, " AND "); i; i--)
            if (terms[i] !~ allowed) { print $1 " has the licence \"" $2 "\""; refused++; break }
    } END { print crates " crates, " refused + 0 " refused"; exit refused > 0 }'
