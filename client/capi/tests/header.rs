//! The committed header is what the source generates.

use std::{env, fs, path::Path};

#[test]
fn the_header_has_not_drifted() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/lib.rs"));
    let mut generated = Vec::new();
    builder.generate().unwrap().write(&mut generated);

    let header = root.join("include/gpu_sampler.h");
    if env::var_os("UPDATE_HEADER").is_some() {
        fs::write(&header, &generated).unwrap();
    }
    assert!(fs::read(header).unwrap() == generated, "the header is stale; run `make header`");
}
