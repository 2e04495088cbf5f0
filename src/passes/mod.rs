//! Graph rewrites.

mod batch;

pub(crate) use batch::batch;
