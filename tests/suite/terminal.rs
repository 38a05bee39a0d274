//! The command line in a real terminal, under a shell with job control.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::ffi::OsStrExt;

use gpu_sampler_tests::{Node, built, state_and_parent, until};
use rustix::pty::{self, OpenptFlags};

struct Terminal {
    keyboard: File,
    unread: String,
    shell: std::process::Child,
}

impl Terminal {
    fn open(node: &Node) -> Self {
        let master =
            pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        pty::unlockpt(&master).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap();
        let mut shell = node.command("setsid");
        // The first terminal that a session's leader opens becomes its controlling one.
        shell.args([
            "sh",
            "-c",
            "exec env --default-signal bash --norc --noediting -i <>\"$0\" >&0 2>&0",
        ]);
        shell.arg(OsStr::from_bytes(name.to_bytes())).env("G", built("gpu-sampler-twin"));
        let shell = shell
            .env("PS1", "prompt> ")
            .env("TERM", "xterm")
            .env("HISTFILE", "/dev/null")
            .spawn()
            .unwrap();
        rustix::io::ioctl_fionbio(&master, true).unwrap();
        let mut terminal = Self { keyboard: master.into(), unread: String::new(), shell };
        terminal.expect("prompt> ");
        terminal
    }

    /// Types `keys`, and returns what is shown up to `awaited`.
    fn press(&mut self, keys: &str, awaited: &str) -> String {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.expect(awaited)
    }

    fn expect(&mut self, awaited: &str) -> String {
        until(awaited, || {
            let mut bytes = Vec::new();
            let _ = self.keyboard.read_to_end(&mut bytes);
            self.unread += &String::from_utf8_lossy(&bytes);
            let end = self.unread.find(awaited)? + awaited.len();
            Some(self.unread.drain(..end).collect())
        })
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.shell.kill(), self.shell.wait());
    }
}

#[test]
fn ctrl_z_stops_the_job_fg_resumes_it_and_ctrl_c_ends_it() {
    let node = Node::new("[[gpu]]");
    let mut terminal = Terminal::open(&node);
    terminal.press(
        "$G run --report r -- sh -c 'test -t 1 && echo pid=$$=$((6*7)); exec tr a-z A-Z'\n",
        "tr a-z A-Z'",
    );
    let pid: u32 = terminal.expect("=42").rsplit('=').nth(1).unwrap().parse().unwrap();
    assert!(terminal.press("\x1a", "prompt> ").contains("Stopped"));
    assert_eq!(state_and_parent(pid).unwrap().0, 'T');
    terminal.press("fg\ntyped\n", "TYPED");
    assert!(terminal.press("\x03", "prompt> ").contains("measured"));
    terminal.press("echo status $?; cat r\n", "status 130");
    assert!(terminal.expect("prompt> ").contains("\"signal\": 2"));
    node.assert_nothing_left();
}

#[test]
fn a_command_that_handles_the_keys_gets_each_once_and_goes_on() {
    let node = Node::new("[[gpu]]");
    let script = "trap 'echo int' INT; trap 'echo tstp' TSTP; echo ready; until [ \"$x\" = end ]; do read x; done; echo done";
    std::fs::write(node.path("script"), script).unwrap();
    let mut terminal = Terminal::open(&node);
    terminal.press("$G run sh script\n", "ready");
    terminal.press("\x03", "int");
    terminal.press("\x1a", "tstp");
    let rest = terminal.press("end\nend\n", "prompt> ");
    assert!(
        rest.contains("done") && !["int", "tstp", "Stopped"].iter().any(|word| rest.contains(word)),
        "{rest}"
    );
}

#[test]
fn a_command_that_suspends_itself_gives_the_prompt_back() {
    let node = Node::new("[[gpu]]");
    let mut terminal = Terminal::open(&node);
    assert!(
        terminal
            .press("$G run -- sh -c 'kill -TSTP $$; echo $((6*7))'\n", "prompt> ")
            .contains("Stopped")
    );
    terminal.press("fg\n", "42");
    terminal.expect("prompt> ");
}

#[test]
fn colour_and_redrawing_are_for_terminals() {
    let node = Node::new("[[gpu]]");
    let mut terminal = Terminal::open(&node);
    assert!(terminal.press("$G --once\n", "prompt> ").contains("\x1b[1mGPU"));
    assert!(!terminal.press("NO_COLOR=1 $G --once\n", "prompt> ").contains('\x1b'));
    assert_eq!(
        terminal.press("$G watch --count 2 --interval 0.1\n", "prompt> ").matches("\x1b[H").count(),
        2
    );
}
