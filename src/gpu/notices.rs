//! What a user should know of a GPU, from places that no monitor reaches.

use std::sync::{Mutex, PoisonError};

static NOTICES: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Keeps `notice` until it is taken. One that is waiting already is not kept twice.
pub(crate) fn post(notice: String) {
    let mut waiting = NOTICES.lock().unwrap_or_else(PoisonError::into_inner);
    if !waiting.contains(&notice) {
        waiting.push(notice);
    }
}

pub(crate) fn take() -> Vec<String> {
    std::mem::take(&mut NOTICES.lock().unwrap_or_else(PoisonError::into_inner))
}
