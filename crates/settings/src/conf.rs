//! PROFILE_CONF's forgiving `key:value,key:value` syntax, which the library and `heapprof run` both read.

/// The ways to write a boolean, in any letter case.
#[rustfmt::skip]
pub const FLAG_WORDS: [(&str, bool); 8] = [
    ("true", true), ("false", false), ("yes", true), ("no", false),
    ("on", true), ("off", false), ("1", true), ("0", false),
];

/// One `key:value`, without the spaces around either.
pub struct Item {
    pub key: Vec<u8>,
    /// Nothing if there was no `:` or `=`.
    pub value: Option<Vec<u8>>,
}

/// Splits at commas. A backslash escapes a comma or a backslash, so that any path can be given.
pub fn items(text: &[u8]) -> Vec<Item> {
    let mut pieces = vec![Vec::new()];
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        let escaped = bytes.next_if(|next| byte == b'\\' && b",\\".contains(next));
        match pieces.last_mut() {
            Some(piece) if byte != b',' => piece.push(escaped.unwrap_or(byte)),
            _ => pieces.push(Vec::new()),
        }
    }
    let item = |piece: &[u8]| {
        let mut halves = piece.splitn(2, |byte| b":=".contains(byte)).map(<[u8]>::trim_ascii);
        Item { key: halves.next().unwrap_or_default().to_ascii_lowercase(), value: halves.next().map(Vec::from) }
    };
    pieces.iter().map(|piece| piece.trim_ascii()).filter(|piece| !piece.is_empty()).map(item).collect()
}

/// `value` as it must be written for [`items`] to give it back.
pub fn escaped(value: &[u8]) -> Vec<u8> {
    value.iter().flat_map(|&byte| b",\\".contains(&byte).then_some(b'\\').into_iter().chain([byte])).collect()
}
