//! Whole jobs. Each gives a search its loss, its starts and its schedule, and presents what it finds.

pub mod attack;
pub mod design;
pub mod dream;
pub mod explain;
pub mod falsify;
pub mod style;

pub(crate) mod picture;
mod stages;
pub(crate) mod vision;
