//! Whole jobs. Each builds its step as a graph, and knows no back end.

pub mod attack;
pub mod dream;
pub mod explain;
pub mod falsify;
pub mod style;

mod blur;
mod dice;
pub(crate) mod picture;
mod rows;
mod stages;
pub(crate) mod vision;
