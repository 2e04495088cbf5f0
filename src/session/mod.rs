//! Compiled jobs.
