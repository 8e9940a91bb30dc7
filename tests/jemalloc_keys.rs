//! Every profiling key of jemalloc's either applies or is named as not supported, in both variables.

use heapprof_testkit::{Run, Scratch};

const SUPPORTED: &str = "prof:true,prof_prefix:p,prof_active:true,lg_prof_sample:19,prof_accum:false,prof_bt_max:64,\
                         lg_prof_interval:-1,prof_gdump:false,prof_final:false,prof_leak:false,prof_leak_error:false";

const UNSUPPORTED: [&str; 11] = [
    "prof_thread_active_init:false",
    "prof_log:true",
    "prof_recent_alloc_max:10",
    "prof_time_resolution:high",
    "prof_sys_thread_name:true",
    "prof_stats:true",
    "prof_unbias:false",
    "prof_pid_namespace:true",
    "lg_prof_bt_max:7",
    "lg_prof_tcmax:10",
    "experimental_lg_prof_threshold:20",
];

#[test]
fn no_profiling_key_of_jemallocs_is_taken_for_a_typo() {
    let scratch = Scratch::new();
    for variable in ["PROFILE_CONF", "MALLOC_CONF"] {
        let conf = format!("{},{SUPPORTED}", UNSUPPORTED.join(","));
        let outcome = scratch.profiled("true", "").env(variable, conf).run().expect_success();
        assert_eq!(outcome.stderr.lines().count(), UNSUPPORTED.len(), "{}", outcome.stderr);
        for (line, item) in outcome.stderr.lines().zip(UNSUPPORTED) {
            let key = item.split_once(':').unwrap().0;
            assert!(line.contains(&format!("{variable}: jemalloc's {key} is not supported")), "{line}");
        }
    }
}
