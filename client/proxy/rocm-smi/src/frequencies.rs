//! `rsmi_frequencies_t`, which ROCm 6 gave a flag at its start under the same soname.

/// Its size up to ROCm 5, and from 6 on.
pub const SIZES: [usize; 2] = [264, 280];
/// So many fit into the smaller size in either layout, so no caller's struct is ever overrun.
const MOST: u32 = 31;

/// What to write for a caller whose struct has `size`, or else has the library's own layout. `None` if
/// the library has written nonsense.
pub fn translate(written: &[u8], size: Option<usize>) -> Option<Vec<u8>> {
    let word = |place: usize| Some(u32::from_ne_bytes(*written.get(4 * place..)?.first_chunk()?));
    // The old one begins with a count and a smaller index, and the new one with a flag and a count.
    let is_old = word(0)? > 1 || word(1)? == 0;
    let (has_deep_sleep, count, current, start) =
        if is_old { (0, word(0)?, word(1)?, 8) } else { (word(0)?, word(1)?, word(2)?, 16) };
    if !(1..=MOST).contains(&count) {
        return None;
    }
    // Slurm does not check this index, which is out of range when no level is marked.
    let current = if current < count { current } else { 0 };
    let head = match size.map_or(is_old, |size| size == SIZES[0]) {
        true => vec![count, current],
        false => vec![has_deep_sleep, count, current, 0],
    };
    let list = written.get(start..start + 8 * count as usize)?;
    Some(head.into_iter().flat_map(u32::to_ne_bytes).chain(list.iter().copied()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(head: &[u32]) -> Vec<u8> {
        let list = [500_000_000_u64, 1_700_000_000].map(u64::to_ne_bytes).concat();
        head.iter().flat_map(|word| word.to_ne_bytes()).chain(list).collect()
    }

    #[test]
    fn either_layout_becomes_the_callers_and_no_index_is_out_of_range() {
        let (old, new) = (bytes(&[2, 1]), bytes(&[0, 2, 1, 0]));
        for written in [&old, &new] {
            let translated = [None, Some(264), Some(280)].map(|size| translate(written, size));
            assert_eq!(translated, [written, &old, &new].map(|it| Some(it.clone())));
        }
        assert_eq!(translate(&bytes(&[1, 2, 34, 0]), None), Some(bytes(&[1, 2, 0, 0])));
        assert_eq!(translate(&[bytes(&[0, 33, 1, 0]), vec![0; 280]].concat(), None), None);
    }
}
