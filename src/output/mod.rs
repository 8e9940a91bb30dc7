//! Getting text and files out of the process. It knows nothing of what they say.

mod disk_limit;
pub mod dump_files;
mod log;
mod owner;
pub mod publish;
pub mod replace;
mod stream;

pub use log::Log;
pub use owner::Output;
