#!/bin/bash
# Checks the Prometheus output with the real promtool and node_exporter.
# shellcheck source=tests/monitoring/common.sh
source "$(dirname "$0")/common.sh"

lint() {
    "$tools/usr/bin/promtool" check metrics
}

check_once() {
    local status=0
    "$sampler" --once --prometheus --simulate "$1" --timeout 1s >"$work/once" 2>"$work/log" || status=$?
    [[ $status == [0134] ]] || fail "$1 exits $status: $(<"$work/log")"
    grep -q '^gpu_sampler_info{source="simulated"' "$work/once" || fail "$1 does not say it is simulated"
    lint <"$work/once" || fail "promtool refuses $1"
    echo "ok: promtool accepts simulated ${1##*/}"
}

# The name has quotes, backslashes, control characters and, on the second GPU, invalid UTF-8.
write_scenario() {
    cat >"$work/draft" <<TOML
[[gpu]]
name = "a\"b\\\\c\nd\te\u001b\",x=\"\\\\"
process = [{ pid = 3342, memory_bytes = $1 }]
[[gpu]]
[[fault]]
call = "nvmlDeviceGetName"
gpu = 1
action = { text = [255, 13, 34] }
TOML
    mv "$work/draft" "$work/awkward.toml"
}

serves() {
    curl --silent --fail --noproxy '*' --max-time 10 "http://$address/metrics" >"$work/served" &&
        grep -q "$1" "$work/served"
}

if echo 'unescaped{name="a"b"} 1' | lint 2>/dev/null; then fail "promtool accepts anything"; fi
scenarios=$("$sampler" --simulate list | cut -d' ' -f1)
[[ $scenarios ]] || fail "there are no built-in scenarios"
for scenario in $scenarios; do check_once "$scenario"; done
write_scenario 1024
check_once "$work/awkward.toml"

mkdir "$work/textfiles"
"$sampler" watch --prometheus --interval 100ms --simulate "$work/awkward.toml" \
    --output "$work/textfiles/gpu.prom" &
# Port 0 has the kernel pick a free one, which the log then names.
"$tools/usr/bin/prometheus-node-exporter" --web.listen-address=127.0.0.1:0 \
    --collector.disable-defaults --collector.textfile \
    --collector.textfile.directory="$work/textfiles" 2>"$work/exporter" &
listening='127\.0\.0\.1:[1-9][0-9]*'
await grep -qs "$listening" "$work/exporter"
address=$(grep -om1 "$listening" "$work/exporter")

await serves '^gpu_sampler_process_memory_bytes{.*pid="3342".* 1024$'
grep -qF 'name="Simulated a\"b\\c\\nd\\te\\u{1b}\",x=\"\\"' "$work/served" || fail "the name was mangled"
grep -qF 'name="\\xff\\r\""' "$work/served" || fail "the name that is not UTF-8 was mangled"
write_scenario 2048
await serves '^gpu_sampler_process_memory_bytes{.*pid="3342".* 2048$'
for _ in {1..50}; do
    serves '^node_textfile_scrape_error 0$' || fail "a scrape failed: $(<"$work/exporter")"
    grep -q '^gpu_sampler_up 1$' "$work/served" || fail "a scrape saw part of the file"
done
echo "ok: node_exporter serves the simulated file as it changes"

"$sampler" status --prometheus --output "$work/textfiles/status.prom"
lint <"$work/textfiles/status.prom" || fail "promtool refuses the status"
serves '^gpu_sampler_client_up{.*} 1$' || fail "the status of watch is not served"
grep -q '^node_textfile_scrape_error 0$' "$work/served" || fail "the two files clash"
echo "ok: and the status beside it"
