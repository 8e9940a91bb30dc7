//! Splits text in PROFILE_CONF's forgiving `key:value,key:value` syntax into items, and escapes values for it.

/// One `key:value`, without the spaces around either.
pub struct Item {
    pub key: Vec<u8>,
    /// The value, or `None` if the item had no `:` or `=`.
    pub value: Option<Vec<u8>>,
}

impl Item {
    fn parse(text: &[u8]) -> Self {
        let mut halves = text.splitn(2, |byte| b":=".contains(byte)).map(<[u8]>::trim_ascii);
        let key = halves.next().unwrap_or_default().to_ascii_lowercase();
        Self { key, value: halves.next().map(Vec::from) }
    }
}

/// Splits the text at commas, and drops empty items. A backslash escapes a comma or a backslash, so that any path can
/// be given.
pub fn items(text: &[u8]) -> Vec<Item> {
    let mut pieces = Vec::new();
    let mut piece = Vec::new();
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match byte {
            b',' => pieces.push(std::mem::take(&mut piece)),
            b'\\' => piece.push(bytes.next_if(|&next| needs_escape(next)).unwrap_or(byte)),
            _ => piece.push(byte),
        }
    }
    pieces.push(piece);
    pieces.iter().filter(|piece| !piece.trim_ascii().is_empty()).map(|piece| Item::parse(piece)).collect()
}

/// Returns `value` as it must be written for [`items`] to give it back.
pub fn escaped(value: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::new();
    for &byte in value {
        if needs_escape(byte) {
            escaped.push(b'\\');
        }
        escaped.push(byte);
    }
    escaped
}

fn needs_escape(byte: u8) -> bool {
    matches!(byte, b',' | b'\\')
}
