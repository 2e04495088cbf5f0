//! Any bytes as a checkpoint, which each kind of job then resumes.
#![no_main]

#[path = "../../tests/suite/stored/jobs.rs"]
mod jobs;

use std::fs;

use backdrive::Monitor;

/// The magic line and the version, which the checksum leaves out.
const PREFIX: usize = 25;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    // With a wrong checksum, nothing would get as far as the decoder.
    if let Some((body, checksum)) = bytes.get_mut(PREFIX..).and_then(|rest| rest.split_last_chunk_mut()) {
        *checksum = xxhash_rust::xxh3::xxh3_64(body).to_le_bytes();
    }
    for (name, job) in jobs::JOBS {
        fs::write(name, &bytes).unwrap();
        let _ = job(&mut Monitor::new().checkpoint(name));
    }
});
