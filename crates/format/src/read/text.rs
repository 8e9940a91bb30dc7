//! What the text formats share: line ends, blank lines, and errors that name a line.

use super::error::ReadError;
use crate::procfs;
use crate::text::decode;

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

    /// The error for a line that holds something other than `what`.
    pub fn expected(self, what: &str) -> ReadError {
        const SHOWN: usize = 60;
        let text = self.text.trim();
        let start: String = text.chars().take(SHOWN).collect();
        let more = if start.len() < text.len() { "..." } else { "" };
        let cut = if self.unfinished { "the file is cut short: " } else { "" };
        self.error(format!("{cut}expected {what}, found `{start}{more}`"))
    }
}

/// Whether a file begins with control characters that no text has. The zero bytes of UTF-16 do not count.
pub(super) fn is_binary(head: &[u8]) -> bool {
    const EXAMINED_BYTES: usize = 256;
    decode(&head[..head.len().min(EXAMINED_BYTES)]).contains(|c| c < '\t')
}

/// The lines that are not blank, numbered from 1.
pub(super) fn lines(text: &str) -> impl Iterator<Item = TextLine<'_>> {
    // Old Macintosh files end their lines with a carriage return alone.
    let end = if text.contains('\n') { '\n' } else { '\r' };
    let lines = (1..).zip(text.split_inclusive(end));
    lines
        .map(move |(number, line)| TextLine { number, text: line.trim_end(), unfinished: !line.ends_with(end) })
        .filter(|line| !line.text.is_empty())
}

/// Whether a line is a comment. A leading `#` is not enough, since Ruby's frames may begin with one.
/// tcmalloc starts its warnings with `%`.
pub(super) fn is_comment(line: &str) -> bool {
    let rest = line.trim_start().strip_prefix(['#', '%']);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with([' ', '\t', '#']) || rest.starts_with("warn"))
}

pub(super) fn hexadecimal(word: &str) -> Option<u64> {
    procfs::hexadecimal(word.as_bytes())
}

/// The first word of `text`, and what follows it.
pub(super) fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}
