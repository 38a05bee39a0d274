//! The manual's pages, for tests that run its examples.

use std::fs;
use std::path::{Path, PathBuf};

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn pages() -> Vec<(PathBuf, String)> {
    let files = ["", "docs", "protocol", "sampler", "sampler/simulator", "tests"]
        .map(|folder| fs::read_dir(root().join(folder)).unwrap());
    let paths = files.into_iter().flatten().map(|file| file.unwrap().path());
    let pages = paths.filter(|path| path.extension().is_some_and(|ending| ending == "md"));
    pages.map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Every fenced block in this language. There is at least one.
pub fn blocks(language: &str) -> Vec<String> {
    let opening = format!("```{language}\n");
    let of_page = |(_, page): (PathBuf, String)| -> Vec<String> {
        page.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect()
    };
    let blocks: Vec<_> = pages().into_iter().flat_map(of_page).collect();
    assert!(!blocks.is_empty(), "no {language} in the manual");
    blocks
}
