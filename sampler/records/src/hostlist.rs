//! Slurm's short form of a list of names, such as `gpu[01-03,7],login`.

const MOST_NAMES: usize = 1 << 16;

/// `None` if it is malformed, or has more than 65,536 names.
pub fn expand(list: &str) -> Option<Vec<String>> {
    let (mut names, mut heads, mut rest) = (Vec::new(), vec![String::new()], list);
    loop {
        let (text, after) = rest.split_at(rest.find(['[', ',']).unwrap_or(rest.len()));
        heads.iter_mut().for_each(|head| head.push_str(text));
        if let Some(bracketed) = after.strip_prefix('[') {
            let (ranges, after) = bracketed.split_once(']')?;
            let numbers = numbers(ranges).filter(|it| it.len() * heads.len() <= MOST_NAMES)?;
            heads = heads
                .iter()
                .flat_map(|head| numbers.iter().map(move |it| format!("{head}{it}")))
                .collect();
            rest = after;
            continue;
        }
        names.extend(std::mem::replace(&mut heads, vec![String::new()]));
        match after.strip_prefix(',') {
            _ if names.len() > MOST_NAMES => return None,
            Some(after) => rest = after,
            None => return Some(names),
        }
    }
}

fn numbers(ranges: &str) -> Option<Vec<String>> {
    let mut numbers = Vec::new();
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (width, range) = (first.len(), first.parse::<u64>().ok()?..=last.parse().ok()?);
        let room = (MOST_NAMES + 1).saturating_sub(numbers.len());
        numbers.extend(range.take(room).map(|number| format!("{number:0width$}")));
    }
    Some(numbers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_zeros_and_their_order() {
        let names = |list| expand(list).map(|names| names.join(" "));
        assert_eq!(
            names("gpu[09-10,3],login,r[1-2]n[1-2]").unwrap(),
            "gpu09 gpu10 gpu3 login r1n1 r1n2 r2n1 r2n2"
        );
        assert_eq!(
            ["a[1", "a[x]", "a[0-99999999999]", "a[1-999]b[1-999]"].map(names),
            [const { None }; 4]
        );
    }
}
