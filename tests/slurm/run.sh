#!/bin/bash
# run.sh [stock|proxy|both] [CASE...]  Runs the cases on a real Slurm in private namespaces.
# Needs root, two processors, debootstrap and a Debian mirror. From the environment:
#   CACHE   keeps Debian between runs      MIRROR  where to get it, if not where apt does
#   LOGS    an empty folder for the logs   JOBS    how many cases run at once
#   SUITE   trixie (Slurm 24.11) or sid    CONTAIN 1 for PrologFlags=Contain, which needs cgroups
#   PROFILE cargo's profile, dev by default
#   PRODUCT an installed prefix to test, in place of this tree
# shellcheck source=tests/slurm/stage.sh
source "$(dirname "$0")/stage.sh"

export SHARED=${LOGS:-$work/shared}
mkdir -p "$SHARED"
unshare --net tests/slurm/machine.sh controller python3 /opt/stage/tests/main.py "$@" &
wait $!
