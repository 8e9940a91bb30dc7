//! Answers the HTTP requests of `heapprof serve`.

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, anyhow};
use heapprof_format::table::Snapshot;
use heapprof_format::{Profile, ProfileKind, types, write};
use http::header::{ALLOW, CONTENT_DISPOSITION};
use http::{HeaderValue, Method, StatusCode};

use super::client::Client;
use super::messages::{HttpError, Request, Response, response, text};
use super::windows::Windows;
use crate::process::live::{NO_CPU, Process};
use crate::profiles::change::change;
use crate::profiles::name_cache::NameCache;
use crate::util::time;

const INDEX: &str = "\
/debug/pprof/heap      live memory; with ?seconds=N, its change over N seconds
/debug/pprof/allocs    the same, showing all allocations first
/debug/pprof/profile   CPU time over ?seconds=N, or 30
/debug/pprof/cmdline   the command line
";
const DEFAULT_CPU_DURATION: Duration = Duration::from_secs(30);
const MAX_DURATION: Duration = Duration::from_secs(3600);

pub struct Endpoints {
    process: Process,
    /// Sends a raw profile to the thread that symbolizes, with a channel for the reply. One thread serves all requests,
    /// so that they share its cache of names.
    symbolizer: Sender<(Profile, Sender<Profile>)>,
    windows: Windows,
}

impl Endpoints {
    pub fn new(process: Process) -> anyhow::Result<Self> {
        let (symbolizer, jobs) = mpsc::channel::<(Profile, Sender<Profile>)>();
        let pid = process.pid();
        let symbolize = move || {
            let mut names = NameCache::new(pid);
            for (mut profile, reply) in jobs {
                names.apply(&mut profile);
                _ = reply.send(profile);
            }
        };
        thread::Builder::new().spawn(symbolize).context("cannot start a thread")?;
        Ok(Self { process, symbolizer, windows: Windows::default() })
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Ends the sampling that requests have switched on.
    pub fn close_windows(&self) {
        self.windows.close_all(&self.process);
    }

    pub fn answer(&self, request: &Request, client: &mut Client) -> Response {
        if request.method != Method::GET {
            let mut refusal = Response::from(HttpError(StatusCode::METHOD_NOT_ALLOWED, "only GET is served".into()));
            refusal.headers_mut().insert(ALLOW, HeaderValue::from_static("GET"));
            return refusal;
        }
        self.route(request, client).unwrap_or_else(Response::from)
    }

    fn route(&self, request: &Request, client: &mut Client) -> Result<Response, HttpError> {
        let seconds = seconds_in(request.uri.query().unwrap_or(""));
        let profile = match request.uri.path().trim_end_matches('/') {
            "/debug/pprof/heap" => self.heap(length_of(seconds)?, types::INUSE_SPACE, client)?,
            "/debug/pprof/allocs" => self.heap(length_of(seconds)?, types::ALLOC_SPACE, client)?,
            "/debug/pprof/profile" => {
                // On this path alone, Go takes zero for the default.
                let length = length_of(seconds.filter(|&seconds| seconds != "0"))?;
                self.cpu(length.unwrap_or(DEFAULT_CPU_DURATION), client)?
            }
            "/debug/pprof/cmdline" => {
                return Ok(text(self.process.snapshot()?.into_heap().origin.command.unwrap_or_default()));
            }
            "/debug/pprof" | "" => return Ok(text(INDEX.into())),
            _ => {
                return Err(HttpError(StatusCode::NOT_FOUND, format!("no such profile; there are:\n{}", INDEX.trim())));
            }
        };
        let mut response = response(write::pprof(&self.symbolize(profile)?), "application/octet-stream");
        let attachment = HeaderValue::from_static("attachment; filename=profile.pb.gz");
        response.headers_mut().insert(CONTENT_DISPOSITION, attachment);
        Ok(response)
    }

    fn symbolize(&self, profile: Profile) -> anyhow::Result<Profile> {
        let (reply, symbolized) = mpsc::channel();
        _ = self.symbolizer.send((profile, reply));
        symbolized.recv().map_err(|_| anyhow!("the profile could not be given its names"))
    }

    /// Returns the heap profile as it is now, or its change over `seconds`.
    fn heap(&self, seconds: Option<Duration>, default_type: &str, client: &mut Client) -> Result<Profile, HttpError> {
        let first = self.process.snapshot()?;
        if let Some(reason) = &first.heap().coverage.unfollowed {
            // A scraper would store an empty profile as a heap of zero bytes.
            return Err(HttpError(StatusCode::NOT_IMPLEMENTED, format!("the heap is not profiled: {reason}")));
        }
        let mut profile = match seconds {
            None => {
                let mut profile = without_peak(first.into_heap());
                // Parca takes a profile that has a duration for the change during that time.
                profile.origin.duration = Some(0);
                profile
            }
            Some(length) => {
                let second = self.snapshot_after(length, ProfileKind::Heap, &first, client)?;
                change(without_peak(first.into_heap()), without_peak(second.into_heap()))
            }
        };
        profile.default_type = Some(default_type.into());
        Ok(profile)
    }

    fn cpu(&self, length: Duration, client: &mut Client) -> Result<Profile, HttpError> {
        let no_cpu = || HttpError(StatusCode::NOT_IMPLEMENTED, NO_CPU.into());
        let mut first = self.process.snapshot()?;
        let earlier = first.take(ProfileKind::Cpu).ok_or_else(no_cpu)?;
        let mut second = self.snapshot_after(length, ProfileKind::Cpu, &first, client)?;
        let mut profile = change(earlier, second.take(ProfileKind::Cpu).ok_or_else(no_cpu)?);
        // Go dates a CPU profile by its start, and the change of a heap by its end.
        profile.origin.duration = Some(profile.origin.duration_nanos());
        profile.origin.time = profile.origin.started;
        Ok(profile)
    }

    /// Samples for `length` and takes a snapshot, which must be of the same program as `first`.
    fn snapshot_after(
        &self,
        length: Duration,
        kind: ProfileKind,
        first: &Snapshot,
        client: &mut Client,
    ) -> anyhow::Result<Snapshot> {
        let _window = self.windows.open(&self.process, kind, length)?;
        client.wait(length).context("the connection broke")?;
        let second = self.process.snapshot()?;
        let is_same = second.heap().origin.started == first.heap().origin.started;
        is_same.then_some(second).ok_or_else(|| anyhow!("the process started another program meanwhile"))
    }
}

/// Finds the `seconds` parameter of a query. As in Go, an empty one counts as none.
fn seconds_in(query: &str) -> Option<&str> {
    query.split('&').find_map(|pair| pair.strip_prefix("seconds=")).filter(|text| !text.is_empty())
}

fn length_of(seconds: Option<&str>) -> Result<Option<Duration>, HttpError> {
    let Some(text) = seconds else { return Ok(None) };
    let length = time::parse_duration(text).ok().filter(|&length| length <= MAX_DURATION);
    let expected = || format!("seconds must be a number above 0 and at most {}", MAX_DURATION.as_secs());
    length.map(Some).ok_or_else(|| HttpError(StatusCode::BAD_REQUEST, expected()))
}

/// Removes the peak, which leaves Go's four sample types. Scrapers add profiles up, and peaks cannot be added or
/// subtracted.
fn without_peak(mut profile: Profile) -> Profile {
    if let Some(column) = profile.column(types::PEAK_SPACE) {
        profile.sample_types.remove(column);
        for sample in &mut profile.samples {
            sample.values.remove(column);
        }
    }
    profile
}
