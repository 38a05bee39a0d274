//! The message in which slurmd tells each step of the node's generic resources (GRES).
//!
//! It has the records that `slurmd -G` prints, in the same order. Numbers are big-endian, and a text
//! is its length and then its bytes with a final zero. Slurm 23.02 to 26.05 all write the same
//! fields. Any other layout fails to end where the message does, and is refused.

use std::ffi::CStr;

/// In place of the size of a bitmap that is absent.
const NO_VALUE: u32 = 0xffff_fffe;

/// One line of `gres.conf`, or one device that Slurm has detected.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Gres {
    /// Such as `gpu` or `shard`.
    pub name: String,
    pub kind: String,
    pub count: u64,
    /// In Slurm's short form, such as `/dev/nvidia[0-3]`.
    pub files: String,
    /// Empty unless Slurm has detected it.
    pub uuid: String,
}

/// `None` for another message.
pub fn parse(message: &[u8]) -> Option<Vec<Gres>> {
    let mut reader = Reader(message);
    let _detection_flags = reader.number()?;
    let count = reader.number()?;
    if reader.number()? != count {
        return None;
    }
    let records: Vec<Gres> = (0..count).map(|_| reader.gres()).collect::<Option<_>>()?;
    (reader.0.is_empty() && !records.is_empty()).then_some(records)
}

struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn gres(&mut self) -> Option<Gres> {
        let _flags = self.number()?;
        let count = u64::from_be_bytes(self.bytes()?);
        let _core_count = self.number()?;
        let _cores = self.text()?;
        if self.number()? != NO_VALUE {
            let _core_bitmap = self.text()?;
        }
        let files = self.text()?;
        let _links = self.text()?;
        let name = self.text()?;
        let kind = self.text()?;
        let uuid = self.text()?;
        let _plugin_id = self.number()?;
        Some(Gres { name, kind, count, files, uuid })
    }

    fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*bytes)
    }

    fn number(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn text(&mut self) -> Option<String> {
        let length = self.number()? as usize;
        let (text, rest) = self.0.split_at_checked(length)?;
        self.0 = rest;
        if text.is_empty() {
            return Some(String::new());
        }
        Some(CStr::from_bytes_with_nul(text).ok()?.to_string_lossy().into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A GPU with its cores, and shards without.
    const MESSAGE: &[u8] = b"\0\0\0\x01\0\0\0\x02\0\0\0\x02\
        \0\0\0\x06\0\0\0\0\0\0\0\x01\0\0\0\x02\0\0\0\x040-1\0\0\0\0\x02\0\0\0\x040x3\0\
        \0\0\0\x0d/dev/nvidia2\0\0\0\0\x03-1\0\0\0\0\x04gpu\0\0\0\0\x05h100\0\
        \0\0\0\x06GPU-a\0\0\x75\x70\x67\
        \0\0\0\0\0\0\0\0\0\0\0\x08\0\0\0\x02\0\0\0\0\xff\xff\xff\xfe\
        \0\0\0\0\0\0\0\0\0\0\0\x06shard\0\0\0\0\0\0\0\0\0\0\0\0\x07";

    #[test]
    fn each_record_is_read() {
        let gpu = Gres {
            name: "gpu".into(),
            kind: "h100".into(),
            count: 1,
            files: "/dev/nvidia2".into(),
            uuid: "GPU-a".into(),
        };
        let shards = Gres { name: "shard".into(), count: 8, ..Gres::default() };
        assert_eq!(parse(MESSAGE), Some(vec![gpu, shards]));
    }

    #[test]
    fn a_message_with_a_field_more_or_less_is_refused() {
        for length in 0..MESSAGE.len() {
            assert_eq!(parse(&MESSAGE[..length]), None, "cut to {length}");
        }
        for at in 0..=MESSAGE.len() {
            let longer = [&MESSAGE[..at], &[0; 4], &MESSAGE[at..]].concat();
            assert_eq!(parse(&longer), None, "a field at {at}");
        }
    }
}
