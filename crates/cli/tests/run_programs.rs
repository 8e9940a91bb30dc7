//! `heapprof run` around real programs that make many processes.

mod machine;
mod subjects;

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use heapprof_format::Profile;
use heapprof_testkit::{Run, Scratch, require, total_under};
use machine::is_root;
use subjects::{files_in, finals_in, free_port, number_after};

#[test]
fn a_make_build_leaves_one_folder_and_one_short_table() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.join("project")).unwrap();
    for name in ["a", "b", "c", "d", "main"] {
        fs::write(scratch.join(format!("project/{name}.c")), format!("int {name}(void) {{ return 0; }}\n")).unwrap();
    }
    fs::write(scratch.join("project/Makefile"), "main: a.o b.o c.o d.o main.o\n").unwrap();
    let mut run = scratch.heapprof(&["run", "--", "make", "-s", "-j2", "-C", "project"]);
    let outcome = run.env_remove("MAKEFLAGS").run().expect_success().expect_stderr("cc1 ").expect_stderr(" more\n");
    assert!(outcome.stderr.lines().count() <= 15, "{}", outcome.stderr);
    assert_eq!((scratch.files("").len(), files_in(&scratch.join("project"), "").len()), (2, 12));
    let folder = &scratch.files("")[0];
    assert_eq!(finals_in(folder).len(), number_after(&outcome.stderr, "the sum of these ") as usize);
    assert!(finals_in(folder).len() >= 19 && files_in(folder, ".live").is_empty());
}

#[test]
fn the_workers_of_a_daemonised_nginx_are_collected() {
    require!("nginx-light");
    if !is_root() {
        return;
    }
    let (scratch, port) = (Scratch::new(), free_port());
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|name| format!("{name}_temp_path temp;"));
    let conf = format!(
        "user www-data; worker_processes 2; pid nginx.pid; error_log error.log; events {{}}
         http {{ access_log off; {} server {{ listen 127.0.0.1:{port}; return 200 served; }} }}",
        temporary.join(" ")
    );
    fs::write(scratch.join("nginx.conf"), conf).unwrap();
    let mut run =
        scratch.heapprof(&["run", "-o", "out/", "/usr/sbin/nginx", "-e", "error.log", "-c", "nginx.conf", "-p"]);
    let mut run = run.arg(scratch.path()).start();
    run.wait_for_output("Waiting for nginx");
    let mut answer = String::new();
    let asked = TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| {
        stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
        stream.read_to_string(&mut answer)
    });
    run.signal(libc::SIGTERM);
    run.finish().expect_success().expect_stderr("these 4 profiles");
    assert!(asked.is_ok() && answer.ends_with("served"), "{answer}");

    let profiles = finals_in(&scratch.join("out"));
    let is_worker = |profile: &&Profile| total_under(profile, "alloc_space", "ngx_spawn_process") > 100_000;
    assert_eq!(profiles.iter().filter(is_worker).count(), 2);
    assert!(profiles.iter().any(|profile| total_under(profile, "alloc_space", "ngx_event_accept") > 0));
    assert!(files_in(&scratch.join("out"), ".live").is_empty());
}

#[test]
fn firefoxs_sandboxed_content_processes_are_collected() {
    require!("firefox-esr");
    if !is_root() {
        return;
    }
    let scratch = Scratch::new();
    fs::create_dir(scratch.join("profile")).unwrap();
    fs::write(scratch.join("page.html"), "<script>kept = new Uint8Array(40e6).fill(1)</script>").unwrap();
    let mut run = scratch.command("unshare");
    run.arg("-n").arg(heapprof_testkit::command()).args(["run", "-o", "out/", "--", "firefox-esr", "--headless"]);
    run.args(["--no-remote", "--profile", "profile", "--screenshot"]).arg(scratch.join("page.png"));
    run.arg(format!("file://{}", scratch.join("page.html").display())).env("HOME", scratch.path());
    let stderr = run.run().expect_success().expect_stderr("-contentproc").stderr;
    assert!(scratch.join("page.png").exists() && !stderr.contains("sandbox violation"), "{stderr}");

    let has_the_array = |profile: &Profile| {
        let allocated = profile.column("alloc_space").unwrap();
        profile.origin.command.as_ref().unwrap().contains("-contentproc")
            && profile.samples.iter().any(|sample| (40_000_000..42_000_000).contains(&sample.values[allocated]))
    };
    assert_eq!(finals_in(&scratch.join("out")).iter().filter(|profile| has_the_array(profile)).count(), 1);
    assert!(files_in(&scratch.join("out"), ".live").is_empty());
}
