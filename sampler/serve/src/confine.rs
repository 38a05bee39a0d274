//! A short seccomp deny-list: the worker cannot signal, trace or write into another process.
//!
//! It contains accidents. It is no defence against a driver that means harm.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// The setuid program with which NVML creates missing device nodes for other users than root.
const DEVICE_HELPER: &str = "/usr/bin/nvidia-modprobe";

/// Confines the process before `start`, or straight after it where the filter would stop the
/// helper from gaining its privilege. Tells whether the kernel agreed.
pub fn around(start: &mut dyn FnMut()) -> bool {
    let is_setuid = |helper: std::fs::Metadata| helper.mode() & libc::S_ISUID != 0;
    let may_need_helper = !rustix::process::geteuid().is_root()
        && std::fs::metadata(DEVICE_HELPER).is_ok_and(is_setuid);
    let confined = !may_need_helper && apply().is_ok();
    start();
    confined || apply().is_ok()
}

fn apply() -> Result<(), seccompiler::Error> {
    use libc::*;
    // `abort` and the driver's threads must still be able to signal this process.
    let own_pid = std::process::id().into();
    let other = SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, own_pid)?;
    let aimed_at_another = vec![SeccompRule::new(vec![other])?];

    let mut denied = BTreeMap::new();
    for call in [SYS_kill, SYS_tkill, SYS_tgkill, SYS_rt_sigqueueinfo, SYS_rt_tgsigqueueinfo] {
        denied.insert(call, aimed_at_another.clone());
    }
    for call in [SYS_pidfd_send_signal, SYS_pidfd_getfd, SYS_ptrace, SYS_process_vm_writev] {
        denied.insert(call, Vec::new());
    }
    let (refuse, machine) =
        (SeccompAction::Errno(EPERM as u32), std::env::consts::ARCH.try_into()?);
    let filter = SeccompFilter::new(denied, SeccompAction::Allow, refuse, machine)?;
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)
}
