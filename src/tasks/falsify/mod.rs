//! The `falsify` task.
