#!/bin/bash
# run.sh [PICTURE]  Tries the page of `report --html` in Chromium, and can keep the README's picture of it.
set -euo pipefail
cd "$(dirname "$0")/../.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cargo build --quiet
[[ -d target/playwright ]] || python3 -m pip install --quiet --target target/playwright playwright

export GPU_SAMPLER_PRICES=H100=2.5,A100=1.2,L40S=0.9 GPU_SAMPLER_CO2_GRAMS_PER_KWH=350
mkdir "$work/none"
sampler/examples/make_month.py "$work/month" --jobs-a-day 150
sampler/examples/make_month.py "$work/year" --days 365 --jobs-a-day 8
sed -i 's|"vision"|"<script>document.title=1</script>"|; s|"user00"|"=1+1"|' "$work"/year/jobs/*/*
for name in none month year; do
    target/debug/gpu-sampler report --html --report-dir "$work/$name" >"$work/$name.html"
done
PYTHONPATH=target/playwright python3 tests/page/check.py "$work" "${1:-$work/picture.png}"
