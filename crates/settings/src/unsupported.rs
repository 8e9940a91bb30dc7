//! jemalloc's profiling keys that have no counterpart here. They are no typos, so they get a message of their own.

/// Each key, with what there is to know in its place.
const KEYS: [(&str, &str); 11] = [
    ("prof_thread_active_init", "all threads are sampled alike; prof_active:false starts with sampling off"),
    ("prof_log", "single allocations are not logged; dump_every writes profiles over time"),
    ("prof_recent_alloc_max", "single allocations are not kept"),
    ("prof_time_resolution", "allocations carry no time"),
    ("prof_sys_thread_name", "heap profiles are not split by thread"),
    ("prof_stats", "stats_print:true shows the sizes of the live blocks"),
    ("prof_unbias", "the figures are always unbiased"),
    ("prof_pid_namespace", "file names have no namespace in them; give each container its own prof_prefix"),
    ("lg_prof_bt_max", "prof_bt_max takes the depth itself"),
    ("lg_prof_tcmax", "there is no cache of stacks for each thread"),
    ("experimental_lg_prof_threshold", "lg_prof_interval dumps each time that many bytes have been allocated"),
];

/// Returns the line to tell the user, if `key` is one of these.
pub fn complaint(key: &[u8]) -> Option<String> {
    let (key, instead) = KEYS.iter().find(|(name, _)| name.as_bytes() == key)?;
    Some(format!("jemalloc's {key} is not supported, and is ignored: {instead}"))
}
