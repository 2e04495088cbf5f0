//! The two requests that fetch a file: which version is current, and its bytes.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::time::Duration;

use ureq::http::{Response, StatusCode, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use super::is_plain;
use super::settings::Settings;
use crate::model::Download;

const MOST_REDIRECTS: usize = 10;

/// Why a file did not arrive.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("the hub answered {0}")]
    Status(StatusCode),
    #[error("the hub cannot be reached: {0}")]
    Unreachable(#[from] ureq::Error),
    #[error("the download broke off: {0}")]
    Interrupted(io::Error),
    #[error("the hub sent {received} bytes instead of {expected}")]
    Size { received: u64, expected: u64 },
    #[error("the answer is not a hub's: {0}")]
    Malformed(&'static str),
    #[error("the repository changed during the download")]
    Changed,
    #[error("the cache cannot be written: {0}")]
    Cache(#[from] io::Error),
}

/// One version of one file. Its commit and its etag are safe to use as names of files.
pub(super) struct Version {
    pub commit: String,
    pub etag: String,
    pub size: Option<u64>,
    url: String,
}

pub(super) struct Client<'a> {
    agent: Agent,
    settings: &'a Settings,
}

impl<'a> Client<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        // The provider is named here, because rustls' default for the process is the host program's to choose.
        #[allow(deprecated, reason = "the provider with post-quantum key exchange is a far larger C build")]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider))
            .build();
        let config = Agent::config_builder()
            .tls_config(tls)
            .user_agent(concat!("backdrive/", env!("CARGO_PKG_VERSION")))
            .accept_encoding("identity")
            .http_status_as_error(false)
            // The hub describes a file in the headers of a redirect, which ureq would not show.
            .max_redirects(0)
            // A server may close a connection while it rests, as it does during the wait for a lock.
            .max_idle_connections(0)
            .build();
        Self { agent: config.new_agent(), settings }
    }

    /// The version of `file` that a revision of the repository `OWNER/NAME` holds.
    pub fn version(&self, repository: &str, revision: &str, file: &str) -> Result<Version, Failure> {
        let mut url = format!("{}/{repository}/resolve/{revision}/{file}", self.settings.endpoint);
        let mut commit = None;
        let mut etag = None;
        for _ in 0..MOST_REDIRECTS {
            let response = self.send(self.agent.head(&url), self.settings.etag_timeout)?;
            commit = commit.or_else(|| header(&response, "x-repo-commit"));
            etag = etag.or_else(|| header(&response, "x-linked-etag"));
            let mut size = header(&response, "x-linked-size");
            if let Some(target) = redirect(&url, &response)? {
                url = target;
                // A large file is described in full by the redirect to its store, which need not answer HEAD.
                if etag.is_none() || size.is_none() {
                    continue;
                }
            } else {
                etag = etag.or_else(|| header(&response, "etag"));
                size = size.or_else(|| header(&response, "content-length"));
            }
            let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"').to_owned());
            return Ok(Version {
                commit: commit.filter(|commit| is_plain(commit)).ok_or(Failure::Malformed("it names no commit"))?,
                etag: etag.filter(|etag| is_plain(etag)).ok_or(Failure::Malformed("it has no usable ETag"))?,
                size: size.and_then(|size| size.parse().ok()),
                url,
            });
        }
        Err(ureq::Error::TooManyRedirects.into())
    }

    /// Copies a file into `out`. After a failure, what was written is not the file.
    pub fn download(&self, version: &Version, out: &mut dyn Write, progress: &dyn Fn(Download)) -> Result<(), Failure> {
        let response = self.get(version.url.clone())?;
        let expected = version.size.or(response.body().content_length());
        // Chunks mark their own end. Without them or a length, a lost connection looks like the end of the file.
        if expected.is_none() && !response.headers().contains_key("transfer-encoding") {
            return Err(Failure::Malformed("it does not say how long the file is"));
        }
        // One byte more than is expected shows that a body is too long.
        let mut body = response.into_body().into_reader().take(expected.unwrap_or(u64::MAX).saturating_add(1));
        let mut buffer = vec![0; 1 << 16];
        let mut received = 0;
        loop {
            let len = match body.read(&mut buffer) {
                Ok(0) => break,
                Ok(len) => len,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => return Err(Failure::Interrupted(cause)),
            };
            out.write_all(&buffer[..len])?;
            received += len as u64;
            progress(Download { done: received, total: expected.unwrap_or(received) });
        }
        match expected {
            Some(expected) if received != expected => Err(Failure::Size { received, expected }),
            _ => Ok(()),
        }
    }

    fn get(&self, mut url: String) -> Result<Response<Body>, Failure> {
        for _ in 0..MOST_REDIRECTS {
            let response = self.send(self.agent.get(&url), self.settings.download_timeout)?;
            match redirect(&url, &response)? {
                Some(target) => url = target,
                None => return Ok(response),
            }
        }
        Err(ureq::Error::TooManyRedirects.into())
    }

    /// `patience` is for each silence rather than for the whole, since a large file may rightly take hours.
    fn send(&self, mut request: RequestBuilder<WithoutBody>, patience: Duration) -> Result<Response<Body>, Failure> {
        let is_for_the_hub = request.uri_ref().is_some_and(|uri| same_origin(uri, &self.settings.endpoint));
        if let Some(token) = self.settings.token.as_ref().filter(|_| is_for_the_hub) {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let patience = Some(patience);
        let request = request
            .config()
            .timeout_resolve(patience)
            .timeout_connect(patience)
            .timeout_per_write(patience)
            .timeout_per_read(patience)
            .build();
        Ok(request.call()?)
    }
}

fn header(response: &Response<Body>, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

/// Where the response to `url` leads, or `None` if it is the file. Any other response is a failure.
fn redirect(url: &str, response: &Response<Body>) -> Result<Option<String>, Failure> {
    match (response.status(), header(response, "location")) {
        (StatusCode::OK, _) => Ok(None),
        (status, Some(location)) if status.is_redirection() => Ok(Some(resolve(url, &location))),
        (status, _) => Err(Failure::Status(status)),
    }
}

/// A `Location` header as a whole URL.
fn resolve(url: &str, location: &str) -> String {
    let (scheme, rest) = url.split_once("://").unwrap_or_default();
    let rest = rest.split('?').next().unwrap_or_default();
    let host = rest.split('/').next().unwrap_or_default();
    let folder = rest.rsplit_once('/').map_or(rest, |(folder, _)| folder);
    match location {
        _ if location.starts_with("http://") || location.starts_with("https://") => location.into(),
        _ if location.starts_with("//") => format!("{scheme}:{location}"),
        _ if location.starts_with('/') => format!("{scheme}://{host}{location}"),
        _ => format!("{scheme}://{folder}/{location}"),
    }
}

/// Whether the scheme, the host and the port are the same.
fn same_origin(uri: &Uri, other: &str) -> bool {
    other.parse::<Uri>().is_ok_and(|other| uri.scheme() == other.scheme() && uri.authority() == other.authority())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_location_is_resolved() {
        let target = |location| resolve("https://hub.test:8/a/b?from=/c", location);
        assert_eq!(target("http://store.test/x"), "http://store.test/x");
        assert_eq!(target("//store.test/x"), "https://store.test/x");
        assert_eq!(target("/x?to=https://y"), "https://hub.test:8/x?to=https://y");
        assert_eq!(target("x"), "https://hub.test:8/a/x");
    }
}
