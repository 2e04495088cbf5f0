//! `backdrive attack`

use crate::error::{Result, error};

#[derive(clap::Args)]
pub(super) struct Args {}

pub(super) fn run(_: Args) -> Result<()> {
    Err(error!(Unsupported, "`attack` is not built yet"))
}
