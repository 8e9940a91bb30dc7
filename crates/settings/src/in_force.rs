//! The settings as they were written: which keys were given, and the list that `stats_print` shows.

use heapprof_format::units::printable;

use crate::table::TABLE;
use crate::{Settings, foreign};

impl Settings {
    /// The last valid value that a source gave for `key`, as it was written. `None` means that the default is in force.
    pub fn given_value(&self, key: &str) -> Option<&[u8]> {
        self.given.iter().rfind(|&&(given, _)| given == key).map(|(_, value)| value.as_slice())
    }

    /// Lists every key with its value, and then the gperftools variables that no key stands for.
    pub fn in_force(&self) -> Vec<String> {
        let mut items = Vec::new();
        for setting in TABLE {
            let value = self.given_value(setting.key).unwrap_or(setting.default.as_bytes());
            items.push(format!("{}:{}", setting.key, printable(&String::from_utf8_lossy(value))));
        }
        if let Some(bytes) = self.interval
            && self.given_value("lg_prof_interval").is_none()
        {
            items.push(format!("{}={bytes}", foreign::INTERVAL));
        }
        if let Some(bytes) = self.peak_step {
            items.push(format!("{}={bytes}", foreign::PEAK_STEP));
        }
        items
    }
}
