# shellcheck shell=sh
# Both packages run this before they are removed, and not before an upgrade. It restarts nothing:
# under some units, a restart of slurmd ends its jobs.
link=/etc/systemd/system/slurmd.service.d/zz-gpu-sampler.conf
if [ "$(readlink -f $link)" = /usr/share/gpu-sampler/zz-gpu-sampler.conf ]; then
    rm -f $link
    if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi
    echo "gpu-sampler: removed $link."
    echo "gpu-sampler: new job steps load NVML directly. Restart slurmd when it suits you."
fi
rmdir ${link%/*} 2>/dev/null || true
# The off switch stays if it is set: running steps still obey it.
[ -e /run/gpu-sampler/off ] || rm -rf /run/gpu-sampler
