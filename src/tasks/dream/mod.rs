//! The `dream` task.
