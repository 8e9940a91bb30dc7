//! Long lists of numbers as text, which is smaller than JSON's arrays of floats and is parsed only when it is needed.

use serde_json::{Value, json};

pub fn joined(numbers: impl Iterator<Item = impl ToString>) -> String {
    Vec::from_iter(numbers.map(|number| number.to_string())).join(" ")
}

/// Writes one sample type's value and variance for each of a list of stacks.
pub fn packed_column(figures: &[(i64, f64)]) -> Value {
    let has_variances = figures.iter().any(|&(_, variance)| variance > 0.0);
    // A variance is itself an estimate, so more digits would only make the page larger.
    let rounded = |&(_, variance): &(_, f64)| if variance > 0.0 { format!("{variance:.3e}") } else { "0".into() };
    json!({
        "values": joined(figures.iter().map(|(value, _)| value)),
        "variances": if has_variances { joined(figures.iter().map(rounded)) } else { String::new() },
    })
}
