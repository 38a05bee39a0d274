//! Replays the fuzz targets' seeds, which include every input that ever broke an invariant.

mod invariants;

use std::{fs, path::Path};

/// Some seed must also get as far as an answer, or a changed format has left them all useless.
fn replay(target: &str, check: fn(&[u8]) -> usize) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../fuzz/seeds").join(target);
    let mut answers = 0;
    for seed in fs::read_dir(folder).unwrap() {
        let seed = seed.unwrap().path();
        println!("{}", seed.display());
        answers += check(&fs::read(seed).unwrap());
    }
    assert!(answers > 0, "no seed of {target} gets as far as an answer");
}

macro_rules! targets {
    ($($target:ident)*) => {$(
        #[test]
        fn $target() {
            replay(stringify!($target), invariants::$target::check);
        }
    )*};
}

targets!(agent conversation frame metrics policy records session);
