//! The HTTP messages that `serve` exchanges. Every answer ends its connection, so a request's body is never read.

use std::fmt::Write;

use http::header::{CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use http::{HeaderValue, Method, StatusCode, Uri};

/// The most that a request's line and headers may take together.
pub const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 100;

/// Every response begins with these bytes, whatever its status.
pub const RESPONSE_START: &str = "HTTP/1.1 ";

pub struct Request {
    pub method: Method,
    pub uri: Uri,
}

pub type Response = http::Response<Vec<u8>>;

/// The status and the reason for a request that gets no profile.
pub struct HttpError(pub StatusCode, pub String);

impl From<anyhow::Error> for HttpError {
    fn from(error: anyhow::Error) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}"))
    }
}

impl From<HttpError> for Response {
    fn from(HttpError(status, reason): HttpError) -> Self {
        let mut response = text(reason + "\n");
        *response.status_mut() = status;
        // With this header, Go's pprof shows the reason.
        response.headers_mut().insert("x-go-pprof", HeaderValue::from_static("1"));
        response
    }
}

impl Request {
    /// Parses what a client has sent so far. Returns `None` if the headers have not ended yet.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, HttpError> {
        let too_large = || {
            let limits = format!("{} KiB and {MAX_HEADERS} headers", MAX_HEAD_BYTES >> 10);
            HttpError(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, format!("a request may have at most {limits}"))
        };
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        match head.parse(bytes) {
            Ok(httparse::Status::Complete(_)) => {
                let method = head.method.unwrap_or_default().parse().map_err(malformed)?;
                let uri = head.path.unwrap_or_default().parse().map_err(malformed)?;
                Ok(Some(Self { method, uri }))
            }
            Ok(httparse::Status::Partial) if bytes.len() < MAX_HEAD_BYTES => Ok(None),
            Ok(httparse::Status::Partial) | Err(httparse::Error::TooManyHeaders) => Err(too_large()),
            Err(error) => Err(malformed(error)),
        }
    }
}

fn malformed(error: impl std::error::Error) -> HttpError {
    HttpError(StatusCode::BAD_REQUEST, format!("this is not a plain HTTP/1 request: {error}"))
}

pub fn text(body: String) -> Response {
    response(body.into(), "text/plain; charset=utf-8")
}

pub fn response(body: Vec<u8>, content_type: &'static str) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response.headers_mut().insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}

/// Returns the response as it is sent.
pub fn encode(response: &Response) -> Vec<u8> {
    let mut head = format!("{RESPONSE_START}{}\r\n", response.status());
    for (name, value) in response.headers() {
        _ = write!(head, "{name}: {}\r\n", String::from_utf8_lossy(value.as_bytes()));
    }
    _ = write!(head, "content-length: {}\r\nconnection: close\r\n\r\n", response.body().len());
    [head.as_bytes(), response.body()].concat()
}
