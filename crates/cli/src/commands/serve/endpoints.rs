//! Answers the HTTP requests of `heapprof serve`.

use std::sync::mpsc::{self, Sender};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use anyhow::anyhow;
use heapprof_format::table::Snapshot;
use heapprof_format::{Profile, ProfileKind, types, write};
use oxhttp::model::header::{CONTENT_DISPOSITION, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use oxhttp::model::{Body, HeaderValue, Method, Request, Response, StatusCode};

use crate::process::live::{NO_CPU, Process, Sampling, deadline_after};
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
    /// The deadline of the last sampling window that a request opened.
    window: Mutex<Option<u64>>,
}

/// The status and the reason for a request that gets no profile.
struct HttpError(StatusCode, String);

impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
    }
}

impl Endpoints {
    pub fn new(process: Process) -> Self {
        let (symbolizer, jobs) = mpsc::channel::<(Profile, Sender<Profile>)>();
        let pid = process.pid();
        thread::spawn(move || {
            let mut names = NameCache::new(pid);
            for (mut profile, reply) in jobs {
                names.apply(&mut profile);
                _ = reply.send(profile);
            }
        });
        Self { process, symbolizer, window: Mutex::default() }
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    pub fn answer(&self, request: &Request<Body>) -> Response<Body> {
        self.route(request).unwrap_or_else(|HttpError(status, reason)| {
            let mut response = text(reason + "\n");
            *response.status_mut() = status;
            // With this header, Go's pprof shows the reason.
            response.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
            response
        })
    }

    fn route(&self, request: &Request<Body>) -> Result<Response<Body>, HttpError> {
        if request.method() != Method::GET {
            return Err(HttpError(StatusCode::METHOD_NOT_ALLOWED, "only GET is served".into()));
        }
        let seconds = seconds_in(request.uri().query().unwrap_or(""))?;
        let profile = match request.uri().path().trim_end_matches('/') {
            "/debug/pprof/heap" => self.heap(seconds, types::INUSE_SPACE)?,
            "/debug/pprof/allocs" => self.heap(seconds, types::ALLOC_SPACE)?,
            "/debug/pprof/profile" => self.cpu(seconds.unwrap_or(DEFAULT_CPU_DURATION))?,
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
    fn heap(&self, seconds: Option<Duration>, default_type: &str) -> Result<Profile, HttpError> {
        let first = self.process.snapshot()?;
        if let Some(reason) = &first.heap().coverage.unfollowed {
            // A scraper would store an empty profile as a heap of zero bytes.
            return Err(HttpError(StatusCode::NOT_IMPLEMENTED, format!("the heap is not profiled: {reason}")));
        }
        let mut profile = match seconds {
            None => without_peak(first.into_heap()),
            Some(length) => {
                self.open_window(length)?;
                let second = self.snapshot_after(length, &first)?;
                change(without_peak(first.into_heap()), without_peak(second.into_heap()))
            }
        };
        profile.default_type = Some(default_type.into());
        Ok(profile)
    }

    fn cpu(&self, length: Duration) -> Result<Profile, HttpError> {
        let no_cpu = || HttpError(StatusCode::NOT_IMPLEMENTED, NO_CPU.into());
        let mut first = self.process.snapshot()?;
        let earlier = first.take(ProfileKind::Cpu).ok_or_else(no_cpu)?;
        Ok(change(earlier, self.snapshot_after(length, &first)?.take(ProfileKind::Cpu).ok_or_else(no_cpu)?))
    }

    /// Waits for `length` and takes a snapshot, which must be of the same program as `first`.
    fn snapshot_after(&self, length: Duration, first: &Snapshot) -> anyhow::Result<Snapshot> {
        thread::sleep(length);
        let second = self.process.snapshot()?;
        let is_same = second.heap().origin.started == first.heap().origin.started;
        is_same.then_some(second).ok_or_else(|| anyhow!("the process started another program meanwhile"))
    }

    /// Makes sure that sampling is on for at least `length`. Only the deadline ends it, so requests may overlap.
    fn open_window(&self, length: Duration) -> anyhow::Result<()> {
        let mut window = self.window.lock().unwrap_or_else(PoisonError::into_inner);
        let (table, deadline) = (self.process.table()?, deadline_after(length));
        match table.sampling()? {
            Sampling::On => return Ok(()),
            Sampling::Until(other) if other >= deadline => return Ok(()),
            Sampling::Until(_) | Sampling::Off => table.set_sampling(Sampling::Until(deadline))?,
        }
        *window = Some(deadline);
        Ok(())
    }

    /// Ends the sampling that requests have switched on. If that fails, the deadline ends it.
    pub fn close_window(&self) {
        if let Some(deadline) = self.window.lock().unwrap_or_else(PoisonError::into_inner).take() {
            _ = self.process.table().and_then(|table| table.close_window(deadline));
        }
    }
}

/// Parses the `seconds` parameter of a query, if it has one.
fn seconds_in(query: &str) -> Result<Option<Duration>, HttpError> {
    let Some(text) = query.split('&').find_map(|pair| pair.strip_prefix("seconds=")) else { return Ok(None) };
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

fn text(body: String) -> Response<Body> {
    response(body.into(), "text/plain; charset=utf-8")
}

fn response(body: Vec<u8>, content_type: &'static str) -> Response<Body> {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
