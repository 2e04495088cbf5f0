//! The `explain` task.
