#!/bin/sh
# A mail program. Each mail becomes a file with its arguments on the first line.
draft=$(mktemp /shared/mail/.XXXXXX)
{ echo "$*"; cat; } >"$draft"
chmod 644 "$draft"
mv "$draft" "/shared/mail/${draft##*.}"
