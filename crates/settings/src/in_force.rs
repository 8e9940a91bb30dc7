//! Lists the settings in force, for `stats_print`.

use heapprof_format::units::printable;

use crate::{Settings, foreign, table};

impl Settings {
    /// Every key with its value as it was written, then the variables that no key stands for.
    pub fn in_force(&self) -> Vec<String> {
        let given =
            |wanted| self.given.iter().rfind(|&&(key, _)| key == wanted).map(|(_, text)| String::from_utf8_lossy(text));
        let keys = table::TABLE
            .iter()
            .map(|setting| format!("{}:{}", setting.key, given(setting.key).unwrap_or(setting.default.into())));
        let variables = [
            (foreign::INTERVAL, self.interval.filter(|_| given("lg_prof_interval").is_none())),
            (foreign::PEAK_STEP, self.peak_step),
        ];
        let variables = variables.into_iter().filter_map(|(name, bytes)| Some(format!("{name}={}", bytes?)));
        keys.chain(variables).map(|item| printable(&item).into_owned()).collect()
    }
}
