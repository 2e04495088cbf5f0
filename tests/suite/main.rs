//! Tests of the public interface, in one binary because each binary costs a link.

mod attack;
#[cfg(feature = "cli")]
mod cli;
mod explain;
mod falsify;
#[cfg(target_os = "linux")]
mod host;
#[cfg(feature = "io")]
mod io;
mod model;
mod pictures;
mod session;
#[cfg(feature = "io")]
mod stored;
