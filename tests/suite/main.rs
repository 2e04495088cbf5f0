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

/// The command that cargo built, unless the tests were carried to another machine and are told where it lies there.
#[cfg(feature = "cli")]
fn command_path() -> std::ffi::OsString {
    std::env::var_os("BACKDRIVE_COMMAND").unwrap_or_else(|| env!("CARGO_BIN_EXE_backdrive").into())
}
