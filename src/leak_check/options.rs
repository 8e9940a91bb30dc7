//! LeakSanitizer's options, from `LSAN_OPTIONS` and `__lsan_default_options`, as far as they have a meaning here.

use std::ffi::c_int;

use heapprof_format::units::printable;

/// These would change what LeakSanitizer finds, if they had another value than the one given here.
const NOT_SUPPORTED: [(&str, &str); 10] = [
    ("use_unaligned", "0"),
    ("use_registers", "1"),
    ("use_globals", "1"),
    ("use_stacks", "1"),
    ("use_tls", "1"),
    ("use_root_regions", "1"),
    ("use_ld_allocations", "1"),
    ("include", ""),
    ("include_if_exists", ""),
    ("exitcode", "1"),
];

#[derive(Debug, PartialEq)]
pub struct Options {
    pub suppressions: Option<Vec<u8>>,
    pub detects_leaks: bool,
    pub checks_at_exit: bool,
    pub status_for_loss: c_int,
}

impl Options {
    pub const DEFAULT: Self =
        Self { suppressions: None, detects_leaks: true, checks_at_exit: true, status_for_loss: 1 };

    /// Applies `LSAN_OPTIONS`. That cannot turn off a check which our own settings ask for: it is often set for a whole
    /// build, with a sanitizer in mind.
    pub fn apply_variable(&mut self, text: &[u8]) -> Vec<String> {
        let (detected_leaks, checked_at_exit) = (self.detects_leaks, self.checks_at_exit);
        let mut messages = self.apply("LSAN_OPTIONS", text);
        for (key, was_on, is_on) in [
            ("detect_leaks", detected_leaks, &mut self.detects_leaks),
            ("leak_check_at_exit", checked_at_exit, &mut self.checks_at_exit),
        ] {
            if was_on && !std::mem::replace(is_on, true) {
                messages.push(format!("LSAN_OPTIONS: {key}=0 is ignored, since PROFILE_CONF asks for a leak check"));
            }
        }
        messages
    }

    /// Applies the options of `text`, and returns a line for each that matters and is not followed. The many that are
    /// about a sanitizer's own workings and output are passed over.
    pub fn apply(&mut self, source: &str, text: &[u8]) -> Vec<String> {
        let mut messages = Vec::new();
        for (key, bytes) in pairs(text) {
            let (key, value) = (String::from_utf8_lossy(key), String::from_utf8_lossy(bytes));
            let value = match &*value {
                "true" | "yes" => "1",
                "false" | "no" => "0",
                other => other,
            };
            match (&*key, value.parse::<u8>()) {
                ("suppressions", _) => self.suppressions = (!bytes.is_empty()).then(|| bytes.to_vec()),
                ("detect_leaks", Ok(flag @ (0 | 1))) => self.detects_leaks = flag == 1,
                ("leak_check_at_exit", Ok(flag @ (0 | 1))) => self.checks_at_exit = flag == 1,
                // A status of zero would undo `prof_leak_error`, which the user has asked for.
                ("exitcode", Ok(status @ 1..)) => self.status_for_loss = status.into(),
                _ if NOT_SUPPORTED.iter().any(|&(name, usual)| name == key && usual != value) => {
                    messages.push(format!("{source}: {key}={} is not supported, and is ignored", printable(value)));
                }
                _ => {}
            }
        }
        messages
    }
}

/// Splits `key=value` pairs, which colons, commas or white space separate. A value may stand in quotes.
fn pairs(mut text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let is_separator = |byte: &u8| b":,".contains(byte) || byte.is_ascii_whitespace();
    std::iter::from_fn(move || {
        let (before, after) = text.split_at(text.iter().position(|&byte| byte == b'=')?);
        let key = before.rsplit(is_separator).next()?;
        let (value, start) = match &after[1..] {
            [quote @ (b'"' | b'\''), rest @ ..] => (rest.split(|byte| byte == quote).next()?, 2),
            rest => (rest.split(is_separator).next()?, 1),
        };
        text = after.get(start + value.len() + 1..).unwrap_or_default();
        Some((key, value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_have_any_separator_and_quoted_values_and_the_last_counts() {
        let mut options = Options::DEFAULT;
        let text = "exitcode=9 verbosity=1,suppressions='a:b=c d':detect_leaks=false\nexitcode=\"23\" use_tls=true";
        assert_eq!(options.apply("X", text.as_bytes()), [""; 0]);
        let suppressions = Some(b"a:b=c d".to_vec());
        assert_eq!(options, Options { suppressions, detects_leaks: false, checks_at_exit: true, status_for_loss: 23 });

        let messages = options.apply("X", b"::exitcode=0:use_unaligned=1:suppressions=:detect_leaks='1");
        assert_eq!(
            messages,
            ["exitcode=0", "use_unaligned=1"].map(|it| format!("X: {it} is not supported, and is ignored"))
        );
        assert_eq!(options, Options { status_for_loss: 23, ..Options::DEFAULT });
    }
}
