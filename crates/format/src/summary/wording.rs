//! How processes and files are named in the lines that heapprof prints.

use crate::Profile;
use crate::units::printable;

/// What starts each line that heapprof prints beside a program's own output.
pub const LINE_PREFIX: &str = "<heapprof>: ";

/// The profile's process, as in `app (pid 7693)`.
pub fn process_name(profile: &Profile) -> String {
    let program = printable(profile.mappings.first().map_or("the program", |executable| executable.file_name()));
    match profile.origin.pid {
        Some(pid) => format!("{program} (pid {pid})"),
        None => program.into_owned(),
    }
}

/// Quotes `word` if a shell would otherwise split or expand it.
pub fn shell_word(word: &str) -> String {
    let word = printable(word);
    if word.chars().all(|c| c.is_alphanumeric() || "/._-+:@%,=".contains(c)) {
        return word.into_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
}
