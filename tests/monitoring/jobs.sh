#!/bin/bash
# Checks what an admin builds on jobs' figures: the alert rules with promtool, the dashboard with a
# real Prometheus, and the manual's query with DuckDB. Needs jq and pip too.
# shellcheck source=tests/monitoring/common.sh
source "$(dirname "$0")/common.sh"
shipped=packaging/monitoring

# address LOG: waits until the server with that log has said where it listens.
address() {
    await grep -qs '127\.0\.0\.1:[1-9][0-9]*' "$1"
    grep -om1 '127\.0\.0\.1:[1-9][0-9]*' "$1"
}

# series QUERY: how many it gives now, leaving out those that are no number.
series() {
    curl --silent --noproxy '*' --max-time 10 "http://$prometheus/api/v1/query" --data-urlencode "query=$1" |
        jq '[.data.result[]? | select(.value[1] != "NaN")] | length'
}

has_data() {
    "${write_metrics[@]}"
    [[ $(series "$1") == [1-9]* ]]
}

# from_manual LANGUAGE START: the line or block of docs/reports.md that starts so, with our folder.
from_manual() {
    sed -n "/^\`\`\`$1/,/^\`\`\`\$/p" docs/reports.md | sed -n "/^$2/,/^\`\`\`\$/p" | grep -v '^```' |
        sed "s|/shared/gpu-jobs|$work/job/records|"
}

"$tools/usr/bin/promtool" check rules $shipped/alerts.yml
"$tools/usr/bin/promtool" test rules tests/monitoring/alerts-test.yml

mkdir "$work"/{textfiles,job}
"$tools/usr/bin/prometheus-node-exporter" --web.listen-address=127.0.0.1:0 --collector.disable-defaults \
    --collector.textfile --collector.textfile.directory="$work/textfiles" 2>"$work/exporter" &
cat >"$work/prometheus.yml" <<YAML
global: { scrape_interval: 250ms }
scrape_configs: [{ job_name: node, static_configs: [{ targets: ["$(address "$work/exporter")"] }] }]
YAML
"$tools/usr/bin/prometheus" --config.file="$work/prometheus.yml" --storage.tsdb.path="$work/tsdb" \
    --web.listen-address=127.0.0.1:0 2>"$work/log" &
prometheus=$(address "$work/log")
read -ra write_metrics < <(sed -n "s|^ExecStart=@PREFIX@/bin/gpu-sampler|$sampler --run-dir $work/job/run|p" \
    $shipped/gpu-sampler-metrics.service | sed "s|\${TEXTFILES}|$work/textfiles|")
read -ra watch < <(sed -n "s|^ExecStart=@PREFIX@/bin/gpu-sampler|$sampler --simulate sick|p" \
    $shipped/gpu-sampler-gpus.service | sed "s|\${TEXTFILES}|$work/textfiles|")
"${watch[@]}" &
await has_data gpu_sampler_node_off
await has_data gpu_sampler_gpu_up

sampler/examples/try-job.sh "$sampler" "$work/job" >/dev/null &
job=$!
await has_data 'gpu_sampler_job_gpu_sm_measured_seconds_total > 2'
"$tools/usr/bin/promtool" check metrics <"$work/textfiles/gpu-sampler.prom"
# The file now stays as it is, so the job's series outlast it.
# shellcheck disable=SC2016 # these are Grafana's variables
while read -r query; do
    [[ $(series "$query") == [1-9]* ]] || fail "no data for $query"
done < <(jq -r '.panels[].targets[].expr' $shipped/dashboard.json |
    sed 's/$__rate_interval/1m/g; s/$user/alice/g; s/$account/.*/g')
mapfile -t names < <(grep -o 'gpu_sampler_\(job\|node\|gpu\)\w*' $shipped/alerts.yml | sort -u)
for name in "${names[@]}"; do
    [[ $(series "$name") == [1-9]* ]] || fail "a rule needs $name"
done
echo "ok: every query of the dashboard has data"
wait $job

[[ -d $target/duckdb ]] || python3 -m pip install --quiet --target "$target/duckdb" duckdb==1.4.1
GPU_SAMPLER_STATE_DIR=$work/sweep "$sampler" sweep --report-dir "$work/job/records"
found=$(from_manual sql SELECT | PYTHONPATH=$target/duckdb python3 -c \
    'import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.stdin.read()).fetchall()))')
"$sampler" report --by account --json --report-dir "$work/job/records" | jq -e --argjson found "$found" \
    '.rows[0] | .account == $found[0][0] and (.gpu_seconds - 3600 * $found[0][1] | fabs) < 0.001
        and (.energy_share_joules - 3.6e6 * $found[0][2] | fabs) < 0.001' >/dev/null ||
    fail "DuckDB finds $found"
echo "ok: DuckDB agrees with report"
