//! The record decoder is right or says unknown, however a driver writes its buffer.

use gpu_sampler_serve::backend::fill::FILL;
use gpu_sampler_serve::backend::nvml::records::{MAX_RECORD_BYTES, Record, Undecodable, decode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// What a driver leaves in bytes that mean nothing to us.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Bytes {
    Untouched,
    All(u8),
    Noise,
}

/// What follows the last record.
#[derive(Debug, Clone, Copy, PartialEq)]
enum After {
    Nothing,
    Noise,
    /// Records of an earlier, longer list.
    Leftovers,
}

#[derive(Debug, Clone)]
struct Driver {
    size: usize,
    mig: bool,
    wipe: Option<u8>,
    padding: Bytes,
    new_fields: Bytes,
    after: After,
    seed: u64,
}

impl Driver {
    fn plain(size: usize) -> Self {
        let (padding, new_fields) = (Bytes::All(0), Bytes::All(0));
        Self { size, mig: false, wipe: None, padding, new_fields, after: After::Nothing, seed: 1 }
    }

    fn write(&self, records: &[Record]) -> Vec<u8> {
        let capacity = records.len() + 8;
        let mut buffer = vec![FILL; capacity * MAX_RECORD_BYTES.max(self.size)];
        let mut state = self.seed | 1;
        let mut noise = move || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 56) as u8
        };
        let mut put = |bytes: &mut [u8], how| match how {
            Bytes::Untouched => {}
            Bytes::All(byte) => bytes.fill(byte),
            Bytes::Noise => bytes.fill_with(&mut noise),
        };
        put(&mut buffer[..capacity * self.size], self.wipe.map_or(Bytes::Untouched, Bytes::All));
        let leftovers = (0..8).map(|n| Record { pid: 77_000 + n, memory_bytes: Some(1 << 30) });
        let leftovers = leftovers.take(if self.after == After::Leftovers {
            1 + self.seed as usize % 8
        } else {
            0
        });
        let all = records.iter().copied().chain(leftovers);
        for (slot, record) in buffer.chunks_exact_mut(self.size).zip(all) {
            slot[..4].copy_from_slice(&record.pid.to_ne_bytes());
            put(&mut slot[4..8], self.padding);
            slot[8..16].copy_from_slice(&record.memory_bytes.unwrap_or(u64::MAX).to_ne_bytes());
            if self.size >= 24 {
                let ids =
                    if self.mig { [1 + record.pid % 14, record.pid % 3] } else { [u32::MAX; 2] };
                slot[16..24].copy_from_slice(ids.map(u32::to_ne_bytes).as_flattened());
                put(&mut slot[24..], self.new_fields);
            }
        }
        if self.after == After::Noise {
            put(&mut buffer[records.len() * self.size..][..40], Bytes::Noise);
        }
        buffer
    }
}

fn drivers(
    sizes: impl Strategy<Value = usize>,
    after: &'static [After],
) -> impl Strategy<Value = Driver> {
    let bytes = || {
        prop::sample::select(
            &[Bytes::Untouched, Bytes::All(0), Bytes::All(0xff), Bytes::All(1), Bytes::Noise][..],
        )
    };
    let wipe = prop::sample::select(&[None, Some(0), Some(0xff)][..]);
    (sizes, any::<bool>(), wipe, bytes(), bytes(), prop::sample::select(after), any::<u64>())
        .prop_map(|(size, mig, wipe, padding, new_fields, after, seed)| Driver {
            size,
            mig,
            wipe,
            padding,
            new_fields,
            after,
            seed,
        })
}

/// Short lists are the hard ones, so most are short.
fn lists(
    pid: impl Strategy<Value = u32> + Clone,
    memory: impl Strategy<Value = Option<u64>> + Clone,
) -> impl Strategy<Value = Vec<Record>> {
    let record = (pid, memory).prop_map(|(pid, memory_bytes)| Record { pid, memory_bytes });
    prop_oneof![60 => prop::collection::vec(record.clone(), 0..=4), 1 => prop::collection::vec(record, 0..=950)]
}

/// Whole pages, often few enough to pass for a pid.
fn real_memory() -> impl Strategy<Value = Option<u64>> + Clone {
    let pages = prop_oneof![
        Just(0_u64),
        1..=1024_u64,
        1..50_000_000_u64,
        (1..40_u64).prop_map(|n| n << 20)
    ];
    prop::option::weighted(0.9, pages.prop_map(|pages| pages * 4096))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6000, rng_seed: RngSeed::Fixed(17102), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_size_is_right_or_unknown(
        driver in drivers((2..=40_usize).prop_map(|words| words * 8), &[After::Nothing, After::Noise, After::Leftovers]),
        records in lists(prop_oneof![1..64_u32, 1..=1_u32 << 22], real_memory()),
    ) {
        if let Ok(list) = decode(&driver.write(&records), records.len()) {
            prop_assert_eq!(list.records, records);
            prop_assert!(list.record_bytes.is_none_or(|size| size == driver.size));
        }
    }

    #[test]
    fn the_shipped_sizes_are_right(
        driver in drivers(prop::sample::select(&[16, 24, 32][..]), &[After::Nothing]),
        // Other pids can make the bytes of one size the very bytes of another.
        records in lists((64..1_u32 << 22).prop_filter("a number of pages", |pid| pid % 4096 != 0), real_memory()),
    ) {
        let list = decode(&driver.write(&records), records.len()).map(|list| list.records);
        prop_assert_eq!(list, Ok(records));
    }
}

fn ticket() -> Vec<Record> {
    let all = [(3342, 144_392_192), (3545, 55_574_528), (5010, 159_383_552)];
    all.map(|(pid, bytes)| Record { pid, memory_bytes: Some(bytes) }).to_vec()
}

#[test]
fn every_size_up_to_the_limit_is_measured() {
    for size in (16..=MAX_RECORD_BYTES).step_by(8) {
        for (count, mig) in [(2, false), (2, true), (3, false), (3, true)] {
            let list =
                decode(&Driver { mig, ..Driver::plain(size) }.write(&ticket()[..count]), count)
                    .unwrap();
            assert_eq!((&list.records[..], list.record_bytes), (&ticket()[..count], Some(size)));
        }
    }
}

#[test]
fn one_process_is_read_without_claiming_a_size() {
    let list = decode(&Driver::plain(32).write(&ticket()[..1]), 1).unwrap();
    assert_eq!((&list.records[..], list.record_bytes), (&ticket()[..1], None));
}

#[test]
fn a_size_over_the_limit_or_a_count_that_lies_is_unknown() {
    assert_eq!(decode(&Driver::plain(264).write(&ticket()), 3), Err(Undecodable::NoSizeFits));
    assert_eq!(decode(&Driver::plain(24).write(&ticket()), 4), Err(Undecodable::NoSizeFits));
    assert_eq!(
        decode(&Driver::plain(24).write(&ticket()), usize::MAX),
        Err(Undecodable::NoSizeFits)
    );
}

#[test]
fn two_sizes_that_fit_and_disagree_are_unknown() {
    // Also two 48-byte records whose second halves look like records.
    let buffer = Driver::plain(24).write(&[ticket(), ticket()].concat()[..4]);
    assert_eq!(decode(&buffer, 2), Err(Undecodable::Ambiguous(24, 48)));
}
