//! A frame is a little-endian `u32` length and that many bytes of postcard.

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Validate, limits};

/// The length of a frame's prefix.
pub const PREFIX_BYTES: usize = 4;

/// The frame that carries `message`.
pub fn encode(message: &impl Serialize) -> Result<Vec<u8>, Error> {
    let mut frame =
        postcard::to_extend(message, vec![0; PREFIX_BYTES]).map_err(|_| Error::Malformed)?;
    let length = within_limit(frame.len() - PREFIX_BYTES)?;
    frame.splice(..PREFIX_BYTES, (length as u32).to_le_bytes());
    Ok(frame)
}

/// How many more bytes the frame that starts with `received` needs, as far as they tell.
pub fn missing(received: &[u8]) -> Result<usize, Error> {
    let Some((prefix, body)) = received.split_first_chunk() else {
        return Ok(PREFIX_BYTES - received.len());
    };
    let length = within_limit(u32::from_le_bytes(*prefix) as usize)?;
    length.checked_sub(body.len()).ok_or(Error::TrailingBytes)
}

/// The message in exactly one whole frame, if it is plausible.
pub fn decode<T: DeserializeOwned + Validate>(frame: &[u8]) -> Result<T, Error> {
    if missing(frame)? > 0 {
        return Err(Error::Malformed);
    }
    let body = frame.get(PREFIX_BYTES..).unwrap_or_default();
    let (message, rest) = postcard::take_from_bytes::<T>(body).map_err(|_| Error::Malformed)?;
    if !rest.is_empty() {
        return Err(Error::TrailingBytes);
    }
    message.validate()?;
    Ok(message)
}

/// The first whole frame of `bytes`, and what follows it. A newer writer may add frames after those
/// that a reader knows.
pub fn split_first(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let length = within_limit(u32::from_le_bytes(*bytes.first_chunk()?) as usize).ok()?;
    bytes.split_at_checked(PREFIX_BYTES + length)
}

fn within_limit(length: usize) -> Result<usize, Error> {
    if length > limits::FRAME_BYTES { Err(Error::Oversized(length)) } else { Ok(length) }
}
