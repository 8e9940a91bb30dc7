//! Turning the bytes of a text file into text.

use std::borrow::Cow;

/// Decodes UTF-8, or UTF-16 if a byte order mark says so, as in the files that Windows tools write.
///
/// The mark is dropped, and malformed bytes become U+FFFD. Valid UTF-8 is not copied.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

#[cfg(test)]
mod tests {
    use super::decode;

    #[test]
    fn every_encoding_gives_the_same_text_without_its_mark() {
        let marked = "\u{feff}café 😀\r\n";
        let little: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<_> = marked.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in ["café 😀\r\n".as_bytes(), marked.as_bytes(), &little, &big] {
            assert_eq!(decode(bytes), "café 😀\r\n");
        }
    }

    #[test]
    fn malformed_bytes_spoil_only_their_own_character() {
        assert_eq!(decode(b"caf\xe9 au lait"), "caf\u{fffd} au lait");
    }
}
