"""`sweep` with the shipped actions, bills, privacy, and the mail at a job's end."""

import base64
import gzip
import json
import os
import re
import time
from collections import Counter
from pathlib import Path

from check import attempt, case, require, run, same, until
from driver import LISTS
from job import USER, Job
from node import MAIL, MAILBOX, RECORDS

from .blame import busy_job, set_load
from .jobs import PROGRAM, ended, near, record, start
from .whole_jobs import CROWDED, NAME, final, pid_of, put_to_work, submit, waits

ACTIONS = "/opt/stage/share/gpu-sampler/actions"
OTHER = {"user": "games", "group": "games", "extra_groups": []}


def sweep(*options, **settings):
    environment = os.environ | {f"GPU_SAMPLER_{name}": value for name, value in settings.items()}
    said = run(PROGRAM, "sweep", *options, env=environment, timeout=300)
    print(said)
    return said


def mails():
    return [file.read_text() for file in MAILBOX.glob("[!.]*")]


@case(stock=None, hooks=True, alone=True, peer=True, gpus=8, patience=6)
def idle_jobs_are_warned_and_cancelled(node):
    start(node)
    peer = node.start_peer(8)
    node.driver.change(faults=f'[[fault]]\ncall = "{LISTS}"\ngpu = 4\naction = {{ return = 999 }}\n')
    works, idle, stops, suspended, unread = (
        busy_job(node, percent, gpu=gpu) for gpu, percent in enumerate([50, 0, 50, 50, 0])
    )
    spans = Job([node, peer], "srun", *CROWDED, gpus=(None, None))
    record(spans.id, lambda found: len(found["nodes"]) == 2)
    peer.machine.kill()
    options = [*CROWDED, "--gres=gpu:1", "--array=1-2", f"--job-name={NAME}"]
    array = submit(node, waits("$SLURM_ARRAY_TASK_ID"), *options)
    put_to_work(node, 1, 50)
    pid_of(2)
    same(run("squeue", "-h", "-o%A", "-j", f"{array}_2"), array, "another task has the array's id")
    run("scontrol", "suspend", suspended.id)
    for job in stops, suspended:
        set_load(job, 0)

    settings = {"IDLE_AFTER": "15s"}
    settings["ON_IDLE"] = f"{ACTIONS}/warn_then_cancel.py --warnings=1 --mail-program={MAIL}"
    doomed = {idle.id, stops.id, f"{array}_2"}

    def would_run():
        return set(re.findall(r"would run for job (\S+):", sweep("--dry-run", **settings)))

    until(lambda: would_run() == doomed, "a dry run names the wrong jobs", 70)
    same(mails(), [], "a dry run acts")

    def running():
        return set(run("squeue", "--noheader", "--array", "--format=%i", "-t", "R,S").split())

    spared = {works.id, suspended.id, unread.id, spans.id, f"{array}_1"}
    until(lambda: sweep(**settings) is None or running() == spared, "the wrong jobs end", 90)
    sweep(**settings)
    subjects = Counter(re.match(r"-s Job (\S+) is (\w+).* -- jobuser\n", it).groups() for it in mails())
    same(subjects, Counter((job, it) for job in doomed for it in ("idle", "being")), "the mails are wrong")
    said = idle.output.read_text()
    require("warning 1 of 1" in said and "is being cancelled" in said, "the output is silent", said)
    run("scancel", "--user=jobuser")


@case(stock=None, hooks=True, alone=True, on_request=True, patience=12)
def admin_comments(node):
    """One job is measured. The 500 that follow are real to Slurm, and get copies of its record."""
    start(node)
    sweep(ON_END=f"{ACTIONS}/admin_comment.py")
    job = busy_job(node, 60, "--mem=64")
    time.sleep(8)
    job.finish(memory=None)
    found = final(job.id)
    for options in [["--array=1-200"]] * 2 + [[]] * 100:
        submit(node, "true", *CROWDED, *options)
    until(lambda: not run("squeue", "--noheader"), "the jobs never end", 300)

    def all_ended():
        rows = run("env", "SLURM_TIME_FORMAT=%s", "sacct", "-anPX", "-sCD", "-Snow-1hour", "-Enow", "-ojobidraw,jobid,start")
        return len(rows.split()) == 501 and [row.split("|") for row in rows.split()]

    rows = until(all_ended, "sacct lacks jobs")
    stored = json.loads(next(RECORDS.glob(f"jobs/*/{job.id}.*")).read_text())
    for raw, _, started in (row for row in rows if row[0] != job.id):
        when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(int(started)))
        copy = stored | {"job_id": raw, "started": when, "time": when, "cpu_seconds": int(raw)}
        (RECORDS / f"jobs/0/{raw}.{node.name}.{started}.0.json").write_text(json.dumps(copy))
    foreign = rows[7][1]
    run("sacctmgr", "-i", "modify", "job", "where", f"jobid={foreign}", "set", "admincomment=mine")

    same(sweep(ON_END=f"{ACTIONS}/admin_comment.py").count("ON_END ran"), 501, "not each is acted on")
    same(sweep(ON_END=f"{ACTIONS}/admin_comment.py"), "", "some are acted on twice")
    for row in run("sacct", "-anPX", "-ojobidraw,jobid,admincomment").split():
        raw, label, comment = row.split("|")
        if label == foreign:
            same(comment, "mine", "another tool's text is replaced")
        elif raw != job.id:
            require(comment.startswith("JS1:"), "a job has no comment", label, final(label))
            summary = json.loads(gzip.decompress(base64.b64decode(comment.removeprefix("JS1:"))))
            same(summary["nodes"][node.name]["total_time"], int(raw), "a job has another's comment")
    reportseff = ["env", "PYTHONPATH=/opt/stage/reportseff", "python3", "/opt/stage/reportseff/bin/reportseff"]
    shown = run(*reportseff, "--parsable", "--format=JobID,GPUEff,GPUMem,MemEff", job.id)
    print(shown)
    percents = [float(it.strip("% ")) for it in shown.splitlines()[-1].split("|")[1:]]
    near(percents[0], found["gpus"][0]["sm_mean_percent"], 0.1, "reportseff's GPU use")
    near(percents[1], 100 / 80, 0.1, "reportseff's GPU memory")
    near(percents[2], 100 * found["host_memory_peak_bytes"] / (64 << 20), 0.1, "reportseff's memory")


@case(
    stock=None,
    hooks=True,
    alone=True,
    settings="MailProg=/opt/stage/bin/gpu-sampler-mail\nPrivateData=jobs",
)
def mail_and_privacy(node):
    start(node)
    before = set(mails())

    def mail(words):
        found = until(lambda: [it for it in set(mails()) - before if words in it], f"no mail: {words}")
        print(found)
        return found[0]

    options = [*CROWDED, "--gres=gpu:1", "--mail-type=BEGIN,END", f"--job-name={NAME}"]
    array = submit(node, "sleep 3", *options, "--array=1-2")
    first_line, body = mail("Ended").split("\n", 1)
    require(first_line.endswith("jobuser") and "2 tasks" in body and "Efficiency" in body, "no summary")
    same(mail("Began").count("\n"), 1, "another mail is changed")

    own = submit(node, waits("own"), *CROWDED, "--gres=gpu:1")
    theirs = run("sbatch", "--parsable", *CROWDED, "--gres=gpu:1", "-o/dev/null", f"--wrap={waits('theirs')}", **OTHER)

    def measured(user):
        found = json.loads(run(PROGRAM, "top", "--json", **user))
        return found["gpus"]["idle"] == 1 and [it["job_id"] for it in found["jobs"]]

    for user, job_id in (USER, own), (OTHER, theirs):
        same(until(lambda user=user: measured(user), "top lacks a job"), [job_id], "top shows too much")
    Path("/tmp/release").touch()
    for job_id in own, theirs:
        run(PROGRAM, "job", "--wait", job_id)
    for keep in "", "1ms":
        sweep(KEEP_RECORDS=keep)
        for user, count, mine, others in (USER, 3, own, theirs), (OTHER, 1, theirs, own):
            rows = json.loads(run(PROGRAM, "report", "--json", "--partition=crowded", **user))["rows"]
            same([(it["user"], it["jobs"]) for it in rows], [(user["user"], count)], "report shows too much")
            codes = [attempt(PROGRAM, "job", it, **user).returncode for it in (mine, others)]
            same(codes, [0, 1], "job shows too much")
    same(list(RECORDS.glob("jobs/*/*")), [], "records are kept")
    same(final(array)["tasks"], 2, "the history loses an array")

    Path("/shared/mailed-records").unlink()
    Path("/shared/mailed-records").symlink_to("/run/stalled/records")
    mail(f"Job_id={submit(node, 'true', *options[:-2], '--mail-type=END')} ")


@case(
    stock=None,
    hooks=True,
    alone=True,
    gpus=3,
    gres="gpu:3,shard:12",
    settings="AccountingStorageTRES=gres/gpu,gres/shard",
)
def bill_equals_sacct(node):
    start(node, "AutoDetect=nvml\nName=shard Count=12")
    kinds = [("a", "gpu:1", 16), ("b", "shard:1", 9), ("b", "shard:3", 16), ("a", "gpu:1", 3), ("b", "gpu:1", 13)]
    ids = [submit(node, f"sleep {it[2]}", *CROWDED, f"--account={it[0]}", f"--gres={it[1]}") for it in kinds]
    records = [ended(job_id) for job_id in ids]
    first = time.mktime(time.strptime(records[0]["started"], "%Y-%m-%dT%H:%M:%SZ"))
    since, until_ = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(first + it)) for it in (2, 12))
    wanted = Counter()
    for row in run("sacct", "-anPXDT", "-S", since, "-E", until_, "-oaccount,elapsedraw,alloctres").split():
        account, seconds, tres = row.split("|")
        if gres := re.search(r"gres/(gpu|shard)=(\d+)", tres):
            wanted[account] += int(seconds) * int(gres[2]) / (4 if gres[1] == "shard" else 1)

    def bill():
        return json.loads(run(PROGRAM, "report", "--json", "--by=account", "--since", since, "--until", until_))

    lost = next(RECORDS.glob(f"jobs/*/{ids[0]}.*"))
    lost.rename(RECORDS / "lost")
    sweep()
    same(bill()["lacking"], {"gpu_seconds": 10, "jobs": 1, "job_ids": ids[:1]}, "a lack is hidden")
    (RECORDS / "lost").rename(lost)
    for _ in range(2):
        found = bill()
        same({it["account"]: it["gpu_seconds"] for it in found["rows"]}, dict(wanted), "the bill is wrong")
        same(found["lacking"]["jobs"], 0, "it claims to lack jobs")
        sweep()
