//! Makes names safe for markup, drops their template arguments, and wraps notes.

use heapprof_format::units::printable;

/// Escapes `text` for XML or HTML content, or for a quoted attribute.
pub fn markup(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    // XML forbids these two even as references.
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Drops the template arguments and the ABI tag of a long name, as in `std::vector<…>::push_back`.
pub fn without_arguments(name: &str) -> String {
    const LONG: usize = 32;
    let mut short = String::new();
    let mut depth = 0_usize;
    for c in name.chars() {
        let follows_name = short.ends_with(|c: char| c.is_alphanumeric() || c == '_') && !short.ends_with("operator");
        match c {
            '<' if depth > 0 => depth += 1,
            '<' if follows_name => {
                depth = 1;
                short.push_str("<…>");
            }
            '>' if depth > 0 => depth -= 1,
            _ if depth == 0 => short.push(c),
            _ => {}
        }
    }
    if depth == 0 && name.len() > LONG { short.replace("[abi:cxx11]", "") } else { name.into() }
}

/// The printable name without its template arguments, for a script. It is `None` if that is the whole name.
pub fn short_form(name: &str) -> Option<String> {
    let short = without_arguments(name);
    (short != name).then(|| printable(&short).into_owned())
}

/// Breaks `text` at spaces into lines of at most `width` characters. A longer word gets a line of its own.
pub fn wrapped(text: &str, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split(' ') {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => line.extend([" ", word]),
            _ => lines.push(word.into()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::{without_arguments, wrapped};

    #[test]
    fn lines_are_filled_up_to_their_width() {
        assert_eq!(wrapped("ab cd ef unbreakable g", 5), ["ab cd", "ef", "unbreakable", "g"]);
    }

    #[test]
    fn only_template_arguments_and_abi_tags_are_left_out() {
        let vector = "std::vector<int, std::allocator<int> >::push_back";
        assert_eq!(without_arguments(vector), "std::vector<…>::push_back");
        assert_eq!(without_arguments("shop::Cart::describe_order[abi:cxx11]"), "shop::Cart::describe_order");
        for name in ["block (2 levels) in <top (required)>", "some::long::space::Stream::operator<<", "max<int>"] {
            assert_eq!(without_arguments(name), name);
        }
    }
}
