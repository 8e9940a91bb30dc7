//! Seccomp filters outlive `exec`, and the kernel does not show them to the next program. So a process that has
//! installed some passes its copies on in a variable: each filter's instructions in hexadecimal, and then a comma.

use std::ffi::{CString, c_char};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use super::environment::{self, List};
use crate::base::exclusive;
use crate::sys::sandbox::{self, Reach};

const VARIABLE: &str = "HEAPPROF_SECCOMP";
const DIGITS: usize = 16;
/// The kernel refuses a variable of twice this length.
const LONGEST: usize = 64 << 10;

/// How many of the seccomp filters came from the variable.
static INHERITED: AtomicUsize = AtomicUsize::new(0);

/// Takes in the seccomp filters of the program that ran before. This must come before our first system call.
pub fn inherit() {
    static HAS_LOOKED: AtomicBool = AtomicBool::new(false);
    if HAS_LOOKED.swap(true, Relaxed) {
        return;
    }
    let text = environment::variable(VARIABLE).unwrap_or_default();
    for filter in text.split(|&byte| byte == b',').filter(|filter| !filter.is_empty()) {
        // A damaged instruction becomes a load. A filter that runs off its end allows nothing.
        let word = |digits| u64::from_str_radix(str::from_utf8(digits).unwrap_or_default(), 16).unwrap_or(0);
        sandbox::expect(filter.chunks(DIGITS).map(word), Reach::EveryThread);
        INHERITED.fetch_add(1, Relaxed);
    }
}

/// Whether this program has installed seccomp filters that the next one must be told of.
pub fn has_new_filters() -> bool {
    sandbox::count() > INHERITED.load(Relaxed)
}

/// `variables` for an `exec`, with ours among them if the next program is going to need it.
///
/// # Safety
/// `variables` must be null, or a list of strings.
pub unsafe fn pass_on(variables: List) -> List {
    if variables.is_null() {
        return variables;
    }
    let amended = exclusive::run(|| {
        // SAFETY: as the caller promises.
        let is_set = |name: &str, entry: *const c_char| unsafe { environment::value_of(name, entry) }.is_some();
        // SAFETY: as the caller promises.
        let mut list: Vec<_> = unsafe { environment::entries(variables) }.collect();
        list.iter().find(|&&entry| is_set("LD_PRELOAD", entry))?;
        list.retain(|&entry| !is_set(VARIABLE, entry));
        list.extend([CString::new(text()).ok()?.into_raw().cast_const(), std::ptr::null()]);
        Some(list.leak().as_ptr())
    });
    amended.ok().flatten().unwrap_or(variables)
}

fn text() -> String {
    let words = |filter: &'static sandbox::Filter| filter.words().map(|word| format!("{word:0DIGITS$x}"));
    let filters: String = sandbox::of_this_thread().flat_map(|filter| words(filter).chain([",".into()])).collect();
    format!("{VARIABLE}={}", if filters.len() <= LONGEST { &filters } else { "0" })
}
