//! Arrays and pictures in files.
