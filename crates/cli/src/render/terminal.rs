//! Prints to the standard output, with buffering, and with colour only on a terminal.

use std::env;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};

/// The values are the terminal's SGR codes.
#[derive(Clone, Copy)]
pub enum Colour {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Blue = 34,
}

pub fn stdout() -> BufWriter<StdoutLock<'static>> {
    BufWriter::new(io::stdout().lock())
}

#[derive(Clone, Copy)]
pub struct Painter {
    is_on: bool,
}

impl Painter {
    pub fn for_stdout() -> Self {
        let is_refused = env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        let is_dumb = env::var_os("TERM").is_some_and(|name| name == "dumb");
        Self { is_on: io::stdout().is_terminal() && !is_refused && !is_dumb }
    }

    pub fn paint(self, colour: Colour, text: &str) -> String {
        if self.is_on { format!("\x1b[{}m{text}\x1b[0m", colour as u8) } else { text.into() }
    }

    /// Paints `text` red for growth and blue for shrinkage, if `value` is a change.
    pub fn paint_value(self, text: &str, value: i64, is_change: bool) -> String {
        match value {
            1.. if is_change => self.paint(Colour::Red, text),
            ..=-1 if is_change => self.paint(Colour::Blue, text),
            _ => text.into(),
        }
    }
}

/// One character of a sparkline, for a height from 0 to 1.
pub fn bar(height: f64) -> char {
    ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][((height * 7.0).round() as usize).min(7)]
}

/// How many rows to print, given the value of `-n`, in which zero means all. By default a terminal gets `on_terminal`
/// rows, and a pipe gets all.
pub fn row_limit(asked: Option<usize>, on_terminal: usize) -> usize {
    match asked {
        None if io::stdout().is_terminal() => on_terminal,
        None | Some(0) => usize::MAX,
        Some(rows) => rows,
    }
}

pub fn print_json(value: &serde_json::Value) -> io::Result<()> {
    let mut out = stdout();
    // JSON escapes the C0 controls, but terminals obey DEL and the C1 controls too.
    for part in value.to_string().split_inclusive(char::is_control) {
        match part.chars().next_back().filter(|c| c.is_control()) {
            Some(c) => write!(out, "{}\\u{:04x}", &part[..part.len() - c.len_utf8()], c as u32)?,
            None => out.write_all(part.as_bytes())?,
        }
    }
    writeln!(out)?;
    out.flush()
}
