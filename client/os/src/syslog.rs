//! Lines for syslog. The host's stderr may be a job's, and libc's `syslog` can block.

use std::os::unix::net::UnixDatagram;

/// Sends `line` with a severity such as `libc::LOG_ERR`, or drops it if syslog is behind.
pub fn send(severity: i32, line: &str) {
    let priority = libc::LOG_DAEMON | severity;
    let message = format!("<{priority}>gpu-sampler[{}]: {line}", std::process::id());
    if let Ok(socket) = UnixDatagram::unbound()
        && socket.set_nonblocking(true).is_ok()
    {
        let _ = socket.send_to(message.as_bytes(), "/dev/log");
    }
}
