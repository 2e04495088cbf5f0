//! `backdrive bench`

use crate::error::{Result, error};

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args) -> Result<()> {
    Err(error!(Unsupported, "`bench` is not built yet"))
}
