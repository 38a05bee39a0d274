//! Turns a fuzzer's input into bytes on a pipe, and frames them apart from the code under test.

use gpu_sampler_protocol::limits::FRAME_BYTES;

const SEPARATOR: u8 = b'|';
const VERBATIM: u8 = b'=';

/// Pieces are separated by `|`. One that starts with `=` is sent as it stands. Any other gets a
/// right length prefix, which a fuzzer would seldom keep right by itself.
pub fn stream(input: &[u8]) -> Vec<u8> {
    let send =
        |piece: &[u8]| piece.strip_prefix(&[VERBATIM]).map_or_else(|| framed(piece), Vec::from);
    input.split(|byte| *byte == SEPARATOR).flat_map(send).collect()
}

pub fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_le_bytes(), body].concat()
}

/// The length of body that `bytes` start by announcing.
pub fn announced(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}

/// Takes the first frame off `bytes`, if it is whole and within the cap.
pub fn take_frame<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = announced(bytes).filter(|length| *length <= FRAME_BYTES)?;
    bytes.split_off(..4 + length)
}

/// The oldest and newest version in the greeting that `bytes` start with.
pub fn versions(bytes: &[u8]) -> Option<(u16, u16)> {
    let [a, b, c, d] = *bytes.strip_prefix(b"GPUSMPLR")?.first_chunk()?;
    Some((u16::from_le_bytes([a, b]), u16::from_le_bytes([c, d])))
}

/// Whether `bytes` start with a greeting that shares a version with this build.
pub fn is_compatible(bytes: &[u8]) -> bool {
    let ours = gpu_sampler_protocol::handshake::Greeting::OURS;
    versions(bytes).is_some_and(|(oldest, newest)| {
        (ours.oldest..=ours.newest).any(|version| (oldest..=newest).contains(&version))
    })
}
