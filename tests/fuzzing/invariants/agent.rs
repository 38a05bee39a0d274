//! Whatever a peer sends, the agent takes only whole requests within the cap, after the right
//! version, and any settings in them give it usable ones. The proxy's side is as careful.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use gpu_sampler::wire::{first_request, read};
use gpu_sampler_client::Client;
use gpu_sampler_protocol::agent::{Reply, Request, Variables, Version};
use gpu_sampler_protocol::{frame, limits};

use super::wire;

struct Peer<'a> {
    unread: &'a [u8],
    heard: Vec<u8>,
}

impl Read for Peer<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.unread.read(buffer)
    }
}

impl Write for Peer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.heard.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The input is a [`wire::stream`].
pub fn check(input: &[u8]) -> usize {
    let stream = wire::stream(input);
    let (mut peer, mut expected) = (Peer { unread: &stream, heard: Vec::new() }, &stream[..]);
    let version = next(&mut expected).and_then(|bytes| frame::decode::<Version>(bytes).ok());
    let mut outcome = first_request(&mut peer);
    let is_other = version.is_some_and(|version| version != Version::OURS);
    assert_eq!(peer.heard, if is_other { wire::framed(&[0]) } else { Vec::new() });
    if version != Some(Version::OURS) {
        assert!(outcome.is_err(), "a request passed without the version");
        return replies(&stream);
    }
    for requests in 0.. {
        let wanted = next(&mut expected).and_then(|bytes| frame::decode::<Request>(bytes).ok());
        assert_eq!(outcome.as_ref().ok(), wanted.as_ref());
        let Ok(request) = outcome else { return requests };
        assert_eq!(peer.unread, expected, "the agent read past the request");
        if let Request::Hello(variables) = request {
            settings(variables);
        }
        outcome = read(&mut peer);
    }
    unreachable!()
}

fn next<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    wire::take_frame(bytes).filter(|frame| frame.len() <= 4 + limits::REQUEST_BYTES)
}

fn settings(variables: Variables) {
    assert!(variables.len() <= limits::VARIABLES);
    let named = |(name, value): (Vec<u8>, _)| {
        (String::from_utf8_lossy(&name).into_owned(), OsString::from_vec(value))
    };
    let builder = Client::builder().variables(variables.into_iter().map(named).collect());
    let (settings, _) = builder.forgiving_settings().expect("no default stands in");
    assert!(settings.run_dir.is_absolute() && settings.interval >= Duration::from_millis(100));
}

/// The proxy adds up a pid's memory, and takes a code of 0 for success.
fn replies(mut stream: &[u8]) -> usize {
    let frames = std::iter::from_fn(|| wire::take_frame(&mut stream));
    let replies: Vec<Reply> = frames.map_while(|bytes| frame::decode(bytes).ok()).collect();
    for reply in &replies {
        assert_ne!(*reply, Reply::Failed(0));
        let Reply::Snapshot(snapshot) = reply else { continue };
        assert!(snapshot.gpus.len() <= limits::GPUS);
        for gpu in &snapshot.gpus {
            let mut processes = gpu.processes.iter();
            assert!(
                processes
                    .try_fold(0_u64, |sum, it| sum.checked_add(it.memory_bytes.unwrap_or(0)))
                    .is_some()
            );
            assert!(
                gpu.processes.iter().all(|process| process
                    .percents
                    .iter()
                    .flatten()
                    .all(|it| *it <= 100))
            );
        }
    }
    replies.len()
}
