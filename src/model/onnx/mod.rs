//! Reads ONNX files.

use super::network::Network;
use crate::error::{Result, error};

pub(super) fn read_file(_: &std::path::Path) -> Result<Network> {
    read_bytes(&[])
}

pub(super) fn read_bytes(_: &[u8]) -> Result<Network> {
    Err(error!(Unsupported, "ONNX files cannot be read yet"))
}
