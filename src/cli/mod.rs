//! The command line.

mod plot;
mod sheet;
