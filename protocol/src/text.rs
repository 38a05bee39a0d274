//! Text from a driver or a job, made safe for a terminal, a log line and a label.

/// `bytes` as one line of at most `limit` bytes, with control characters and invalid UTF-8
/// written as escapes such as `\n` and `\xff`.
pub fn printable(bytes: &[u8], limit: usize) -> String {
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_unsafe(character) {
                text.extend(character.escape_default());
            } else {
                text.push(character);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    while text.len() > limit {
        text.pop();
    }
    text
}

/// Whether [`printable`] would leave `text` as it is.
pub fn is_printable(text: &str, limit: usize) -> bool {
    text.len() <= limit && !text.chars().any(is_unsafe)
}

/// Whether `text` can identify a GPU or a slice: letters, digits and `-_/.:` only.
pub fn is_uuid(text: &str) -> bool {
    (1..=crate::limits::NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_/.:".contains(&byte))
}

/// Control characters, and those that break a line or reorder it.
fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
