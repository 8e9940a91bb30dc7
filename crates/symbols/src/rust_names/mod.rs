//! Names for Rust's inlined functions under `debug = "line-tables-only"`.
//!
//! That setting leaves a function only the last part of its path. Every async function is then `{async_fn#0}` and every
//! constructor `new`, and a report would sum them all in one row.

mod anonymous;
mod module_path;
mod namesakes;

pub(crate) use anonymous::AnonymousFunctions;
pub use namesakes::qualify_namesakes;
