//! Any bytes as the start of a stored checkpoint, which its job then resumes.
//!
//! An input's first line names the file in the folder `stored`, as in `1/adam`. `fuzz/run` fills that folder.
#![no_main]

#[path = "../../tests/suite/stored/jobs.rs"]
#[expect(dead_code, reason = "only the tests read what a job made")]
mod jobs;

use std::fs;

use backdrive::{Device, Monitor};

/// The magic line and the version, which the checksum leaves out.
const PREFIX: usize = 25;
/// What `fuzz/run` keeps of each seed. The rest is values, and changing them finds nothing.
const START: usize = 2048;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for version in 1..=2 {
        for job in jobs::JOBS {
            let name = format!("{version}/{}", job.name);
            if let Some(start) = input.strip_prefix(format!("{name}\n").as_bytes()) {
                resume(job, &format!("stored/{name}"), start);
            }
        }
    }
});

fn resume(job: &jobs::Job, stored: &str, start: &[u8]) {
    let mut bytes = [start, fs::read(stored).unwrap().get(START..).unwrap_or_default()].concat();
    // With a wrong checksum, nothing would get as far as the decoder.
    if let Some((body, checksum)) = bytes.get_mut(PREFIX..).and_then(|rest| rest.split_last_chunk_mut()) {
        *checksum = xxhash_rust::xxh3::xxh3_64(body).to_le_bytes();
    }
    fs::write("run", &bytes).unwrap();
    fs::write("run.points", fs::read(format!("{stored}.points")).unwrap_or_default()).unwrap();
    let _ = (job.task)().unwrap().run(&Device::cpu(), &mut Monitor::new().checkpoint("run"));
}
