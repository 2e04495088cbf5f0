//! Checkpoints that a release wrote must go on in every later one.

mod jobs;

use std::fs;
use std::ops::ControlFlow;

use backdrive::Monitor;
use jobs::JOBS;

const FOLDER: &str = "tests/data/checkpoints-1";

/// If a change to a step's graph or options fails this, it needs a migration, not new files.
#[test]
fn stored_checkpoints_resume_to_the_result_of_an_unbroken_run() {
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(FOLDER).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    for (name, job) in JOBS {
        let mut notices = String::new();
        let monitor = Monitor::new().checkpoint(copy.path().join(name));
        let resumed = job(&mut monitor.on_notice(|text| notices += text)).unwrap();
        assert!(notices.contains("going on from"), "{name} started afresh");
        // The files may be from a processor that rounds differently.
        let unbroken = job(&mut Monitor::new()).unwrap();
        let close = resumed.iter().zip(&unbroken).all(|(a, b)| (a - b).abs() <= 1e-4 * b.abs());
        assert!(close && resumed.len() == unbroken.len(), "{name}: {resumed:?}, but {unbroken:?} unbroken");
    }
}

#[test]
#[ignore = "writes the files of a new job or format version"]
fn store_the_missing_checkpoints() {
    fs::create_dir_all(FOLDER).unwrap();
    for (name, job) in JOBS.into_iter().filter(|(name, _)| !fs::exists(format!("{FOLDER}/{name}")).unwrap()) {
        let decide = |done| if done > 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
        let monitor = Monitor::new().checkpoint(format!("{FOLDER}/{name}"));
        job(&mut monitor.on_progress(|progress| decide(progress.done))).unwrap();
    }
}
