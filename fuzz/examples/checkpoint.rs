//! Any bytes as the start of a stored checkpoint, which its job then resumes.
#![no_main]

#[path = "../../tests/suite/stored/jobs.rs"]
mod jobs;

use std::fs;

use backdrive::Monitor;

const STORED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/data/checkpoints-1");
/// The magic line and the version, which the checksum leaves out.
const PREFIX: usize = 25;
/// Where the job's fingerprint is.
const JOB: std::ops::Range<usize> = 33..65;
/// What `fuzz/run` keeps of each seed. The rest is mostly zeros, and changing them finds nothing.
const START: usize = 1024;

libfuzzer_sys::fuzz_target!(|start: &[u8]| {
    for (name, job) in jobs::JOBS {
        let stored = fs::read(format!("{STORED}/{name}")).unwrap();
        if start.get(JOB) == stored.get(JOB) || name == "adam" {
            let mut bytes = [start, stored.get(START..).unwrap_or_default()].concat();
            // With a wrong checksum, nothing would get as far as the decoder.
            if let Some((body, checksum)) = bytes.get_mut(PREFIX..).and_then(|rest| rest.split_last_chunk_mut()) {
                *checksum = xxhash_rust::xxh3::xxh3_64(body).to_le_bytes();
            }
            fs::write(name, &bytes).unwrap();
            fs::copy(format!("{STORED}/attack.points"), "attack.points").unwrap();
            let _ = job(&mut Monitor::new().checkpoint(name));
        }
    }
});
