//! The `style` task.
