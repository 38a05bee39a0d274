# shellcheck shell=sh
# Both packages run this before they are removed, and not before an upgrade. It restarts nothing:
# under some units, a restart of slurmd ends its jobs.
runs_our_hooks() {
    # Each is a path or a pattern, and may be a link to a hook or a script that calls one.
    for script in $({ cat /etc/slurm/slurm.conf /run/slurm/conf/slurm.conf; timeout 10 scontrol show config; } 2>/dev/null |
        sed -nE 's/^[[:space:]]*(Pro|Epi)log(\[[0-9]+\])?[[:space:]]*=[[:space:]]*([^[:space:]#]+).*/\3/Ip'); do
        [ "$(readlink -f "$script")" != /usr/bin/gpu-sampler ] || return 0
        ! grep -qsIE '^[^#]*gpu-sampler-(pro|epi)log' "$script" || return 0
    done
    return 1
}
if grep -qsxE 'slurmd(-wlm)?' /proc/[0-9]*/comm && runs_our_hooks; then
    echo "gpu-sampler: Slurm runs its Prolog or Epilog, and would drain this node without them." >&2
    echo "gpu-sampler: take them out of slurm.conf, run 'scontrol reconfigure', and try again." >&2
    exit 1
fi
if grep -qsiE '^[[:space:]]*MailProg[[:space:]]*=.*gpu-sampler-mail' /etc/slurm/slurm.conf &&
    grep -qsxE 'slurmctld(-wlm)?' /proc/[0-9]*/comm; then
    echo "gpu-sampler: Slurm sends its mail through us. Take MailProg out of slurm.conf, and try again." >&2
    exit 1
fi
link=/etc/systemd/system/slurmd.service.d/zz-gpu-sampler.conf
if [ "$(readlink -f $link)" = /usr/share/gpu-sampler/zz-gpu-sampler.conf ]; then
    rm -f $link
    if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi
    echo "gpu-sampler: removed $link."
    echo "gpu-sampler: new job steps load NVML directly. Restart slurmd when it suits you."
fi
rmdir ${link%/*} 2>/dev/null || true
# The off switch stays if it is set, since running steps still obey it. So do records that wait.
[ -e /run/gpu-sampler/off ] || [ -n "$(ls /run/gpu-sampler/outbox1 2>/dev/null)" ] || rm -rf /run/gpu-sampler
rmdir /var/lib/gpu-sampler/outbox1 /var/lib/gpu-sampler 2>/dev/null || true
