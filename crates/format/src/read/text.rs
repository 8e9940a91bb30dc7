//! What the text formats share: encodings, line ends, blank lines, and errors that name a line.

use std::borrow::Cow;

use super::ReadError;

/// A line that is not blank, without its line end.
#[derive(Clone, Copy)]
pub(super) struct TextLine<'a> {
    pub number: usize,
    pub text: &'a str,
    /// The file stops in this line, with no line end.
    pub unfinished: bool,
}

impl TextLine<'_> {
    pub fn error(self, cause: impl Into<String>) -> ReadError {
        ReadError::AtLine { line: self.number, cause: cause.into() }
    }

    /// The error for a line that is not `what` belongs there.
    pub fn expected(self, what: &str) -> ReadError {
        const SHOWN: usize = 60;
        let text = self.text.trim();
        let start: String = text.chars().take(SHOWN).collect();
        let more = if start.len() < text.len() { "..." } else { "" };
        let cut = if self.unfinished { "the file is cut short: " } else { "" };
        self.error(format!("{cut}expected {what}, found `{start}{more}`"))
    }
}

pub(super) fn is_binary(head: &[u8]) -> bool {
    utf16_decoder(head).is_none() && head.iter().take(256).any(|&byte| byte < b'\t')
}

fn utf16_decoder(bytes: &[u8]) -> Option<fn([u8; 2]) -> u16> {
    match bytes {
        [0xff, 0xfe, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] => Some(u16::from_be_bytes),
        _ => None,
    }
}

/// The text of a file in UTF-8, or in the UTF-16 that PowerShell's redirection writes, without a byte order mark.
pub(super) fn decode(bytes: &[u8]) -> Cow<'_, str> {
    if let Some(unit) = utf16_decoder(bytes) {
        let units = bytes[2..].as_chunks().0.iter().copied().map(unit);
        return char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
    }
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    // Validating is several times as fast as converting.
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}

pub(super) fn lines(text: &str) -> impl Iterator<Item = TextLine<'_>> {
    let end = if text.contains('\n') { '\n' } else { '\r' };
    let lines = (1..).zip(text.split_inclusive(end));
    lines
        .map(move |(number, line)| TextLine { number, text: line.trim_end(), unfinished: !line.ends_with(end) })
        .filter(|line| !line.text.is_empty())
}

/// A `#` alone is not enough, since Ruby's frames may begin with one. tcmalloc starts its warnings with `%`.
pub(super) fn is_comment(line: &str) -> bool {
    let rest = line.trim_start().strip_prefix(['#', '%']);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '#']) || rest.starts_with("warn"))
}

pub(super) fn hexadecimal(word: &str) -> Option<u64> {
    u64::from_str_radix(word.strip_prefix("0x").or_else(|| word.strip_prefix("0X")).unwrap_or(word), 16).ok()
}

/// The first word of `text`, and what follows it.
pub(super) fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}
