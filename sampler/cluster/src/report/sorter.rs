//! Sorts any number of items in bounded memory, through temporary files.

use std::cmp::Ordering;
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

const MOST_IN_MEMORY: usize = if cfg!(test) { 4 } else { 100_000 };

pub type Sorted<T> = Box<dyn Iterator<Item = io::Result<T>>>;

pub struct Sorter<T> {
    order: fn(&T, &T) -> Ordering,
    items: Vec<T>,
    /// Each is sorted, and has so many items.
    files: Vec<(File, usize)>,
}

impl<T: Serialize + DeserializeOwned + 'static> Sorter<T> {
    pub fn new(order: fn(&T, &T) -> Ordering) -> Self {
        Self { order, items: Vec::new(), files: Vec::new() }
    }

    pub fn push(&mut self, item: T) -> io::Result<()> {
        self.items.push(item);
        if self.items.len() < MOST_IN_MEMORY {
            return Ok(());
        }
        self.spill().map_err(|error| {
            io::Error::other(format!(
                "cannot sort in {:?}: {error}. Set TMPDIR",
                std::env::temp_dir()
            ))
        })
    }

    pub fn finish(mut self) -> Sorted<T> {
        self.items.sort_by(self.order);
        let read = |(file, count): (File, usize)| -> Sorted<T> {
            let mut file = BufReader::new(file);
            Box::new((0..count).map(move |_| read_item(&mut file)))
        };
        let in_memory: Sorted<T> = Box::new(self.items.into_iter().map(Ok));
        let is_before = move |one: &io::Result<T>, other: &io::Result<T>| match (one, other) {
            (Ok(one), Ok(other)) => (self.order)(one, other).is_lt(),
            _ => one.is_err(),
        };
        Box::new(self.files.into_iter().map(read).chain([in_memory]).kmerge_by(is_before))
    }

    fn spill(&mut self) -> io::Result<()> {
        self.items.sort_by(self.order);
        let (mut file, count) = (BufWriter::new(tempfile::tempfile()?), self.items.len());
        for item in self.items.drain(..) {
            let bytes = postcard::to_stdvec(&item).map_err(io::Error::other)?;
            file.write_all(&(bytes.len() as u32).to_le_bytes())?;
            file.write_all(&bytes)?;
        }
        let mut file = file.into_inner()?;
        file.rewind()?;
        self.files.push((file, count));
        Ok(())
    }
}

fn read_item<T: DeserializeOwned>(file: &mut impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    file.read_exact(&mut length)?;
    let mut bytes = vec![0; u32::from_le_bytes(length) as usize];
    file.read_exact(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(io::Error::other)
}
