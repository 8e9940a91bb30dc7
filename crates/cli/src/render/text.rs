//! Makes names safe for markup, and drops their template arguments.

use heapprof_format::units::printable;

/// Escapes `text` for XML or HTML content, or for a quoted attribute.
pub fn markup(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;");
    // XML forbids these two even as references.
    text.replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// Drops the template arguments of a long name, as in `std::vector<…>::push_back`.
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
    if depth == 0 && name.len() > LONG { short } else { name.into() }
}

#[cfg(test)]
mod tests {
    use super::without_arguments;

    #[test]
    fn only_template_arguments_are_left_out() {
        let vector = "std::vector<int, std::allocator<int> >::push_back";
        assert_eq!(without_arguments(vector), "std::vector<…>::push_back");
        for name in ["block (2 levels) in <top (required)>", "some::long::space::Stream::operator<<", "max<int>"] {
            assert_eq!(without_arguments(name), name);
        }
    }
}
