//! The agent's side of the socket, over any reader and writer. Every byte is untrusted.

use std::io::{self, Read, Write};

use gpu_sampler_protocol::agent::{Reply, Request, Version};
use gpu_sampler_protocol::{Validate, frame, limits};
use serde::de::DeserializeOwned;

/// The first request of a connection. A peer with another version is refused.
pub fn first_request(socket: &mut (impl Read + Write)) -> io::Result<Request> {
    if read::<Version>(socket)? != Version::OURS {
        reply(socket, &[Reply::Refused])?;
        return Err(io::ErrorKind::Unsupported.into());
    }
    read(socket)
}

/// One frame. Nothing is allocated for one that is over the limit.
pub fn read<T: DeserializeOwned + Validate>(socket: &mut impl Read) -> io::Result<T> {
    let mut bytes = vec![0; frame::PREFIX_BYTES];
    socket.read_exact(&mut bytes)?;
    let length = frame::missing(&bytes).map_err(io::Error::other)?;
    if length > limits::REQUEST_BYTES {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    socket.take(length as u64).read_to_end(&mut bytes)?;
    frame::decode(&bytes).map_err(io::Error::other)
}

/// Sends each in a frame of its own.
pub fn reply(socket: &mut impl Write, replies: &[Reply]) -> io::Result<()> {
    for reply in replies {
        socket.write_all(&frame::encode(reply).map_err(io::Error::other)?)?;
    }
    Ok(())
}
