//! Writes many stacks as compact text, which packed_paths.js reads.

/// Each stack is written as the number of outer frames that it shares with the one before, then its other frames from
/// the outside in, all in base 36, and then a semicolon. The text is shortest if the stacks are sorted.
pub fn pack(paths: impl Iterator<Item = Vec<u32>>) -> String {
    let (mut text, mut before) = (String::new(), Vec::new());
    for path in paths {
        let shared = path.iter().zip(&before).take_while(|(own, other)| own == other).count();
        push_base_36(&mut text, shared as u32);
        for &frame in &path[shared..] {
            text.push(' ');
            push_base_36(&mut text, frame);
        }
        text.push(';');
        before = path;
    }
    text
}

fn push_base_36(text: &mut String, number: u32) {
    if number >= 36 {
        push_base_36(text, number / 36);
    }
    text.extend(char::from_digit(number % 36, 36));
}
