//! The frame decoder accepts exactly one whole, plausible message, and nothing near one.

use gpu_sampler_protocol::message::{Reply, Report, Request};
use gpu_sampler_protocol::{Error, frame, limits};

use super::{plausible, wire};

/// A macro, because the bounds of `frame::decode` are serde's.
macro_rules! accepted {
    ($type:ty, $bytes:expr) => {
        frame::decode::<$type>($bytes).ok().inspect(|message| {
            let (bytes, decode) = ($bytes, frame::decode::<$type>);
            let body = &bytes[4..];
            assert_eq!(wire::announced(bytes), Some(body.len()));

            let again = frame::encode(message).unwrap();
            assert!(again.len() <= bytes.len(), "a message grew");
            assert_eq!(decode(&again).as_ref(), Ok(message));

            let longer = [body, &[0]].concat();
            assert_eq!(decode(&wire::framed(&longer)), Err(Error::TrailingBytes));
            assert_eq!(decode(&[bytes, &[0]].concat()), Err(Error::TrailingBytes));
            for cut in [0, body.len() / 2, body.len() - 1] {
                assert!(decode(&wire::framed(&body[..cut])).is_err(), "a cut body passed");
                assert!(decode(&bytes[..4 + cut]).is_err(), "a cut frame passed");
            }
        })
    };
}

/// Takes `input` as a frame, and as the body of one.
pub fn check(input: &[u8]) -> usize {
    examine(input) + examine(&wire::framed(input))
}

fn examine(bytes: &[u8]) -> usize {
    let missing = match wire::announced(bytes) {
        None => Ok(4 - bytes.len()),
        Some(length) if length > limits::FRAME_BYTES => Err(Error::Oversized(length)),
        Some(length) => (4 + length).checked_sub(bytes.len()).ok_or(Error::TrailingBytes),
    };
    assert_eq!(frame::missing(bytes), missing);

    let messages = [
        accepted!(Request, bytes).map(|request| plausible::command(&request.command)),
        accepted!(Reply, bytes).map(|reply| plausible::answer(&reply.answer)),
        accepted!(Report, bytes).map(|report| plausible::report(&report)),
    ];
    messages.iter().flatten().count()
}
