//! Runs that are repeated, interrupted or killed.

use std::fs;
use std::process::{Child, Stdio};
use std::time::Duration;

use super::{Folder, TOWARDS_THREE};

/// A run that would not end by itself, once it has saved its first checkpoint.
fn running(folder: &Folder, line: &str) -> Child {
    let line = format!("{line} --steps 1000000000000 --checkpoint run");
    let mut child = folder.command(&line).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    while !folder.path("run").exists() {
        assert!(child.try_wait().unwrap().is_none(), "{line} ended early");
        std::thread::sleep(Duration::from_millis(20));
    }
    child
}

/// The number of steps in the checkpoint.
fn steps_saved(folder: &Folder) -> u64 {
    let bytes = fs::read(folder.path("run")).unwrap();
    let header = bytes[25..].split(|&byte| byte == b'\n').next().unwrap();
    serde_json::from_slice::<serde_json::Value>(header).unwrap()["machine"]["steps"].as_u64().unwrap()
}

#[test]
fn a_killed_run_resumes_to_the_same_bits() {
    for device in ["cpu", "gpu"] {
        // The small rate keeps the picture moving, so that a lost or repeated step would show.
        let (folder, line) = (Folder::new(), format!("{TOWARDS_THREE} --lr 1e-6 --device {device}"));
        let mut child = running(&folder, &format!("{line} --out killed.npy"));
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(!folder.path("killed.npy").exists());

        let line = format!("{line} --steps {}", steps_saved(&folder) + 25);
        let [_, notices] =
            folder.expect(0, &format!("{line} --checkpoint run --out resumed.npy --report resumed.json"));
        assert!(notices.contains("going on from"), "{notices}");
        folder.expect(0, &format!("{line} --out unbroken.npy --report unbroken.json"));
        assert!(fs::read(folder.path("resumed.npy")).unwrap() == fs::read(folder.path("unbroken.npy")).unwrap());
        assert!(folder.report("resumed.json")["loss"] == folder.report("unbroken.json")["loss"]);
    }
}

#[cfg(unix)]
#[test]
fn ctrl_c_writes_the_result_so_far() {
    let folder = Folder::new();
    let child = running(&folder, &format!("{TOWARDS_THREE} --device cpu --out so-far.npy --report r.json"));
    let signal = std::process::Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status();
    assert!(signal.unwrap().success());
    let ended = child.wait_with_output().unwrap();
    assert_eq!(ended.status.code(), Some(130));
    assert!(String::from_utf8_lossy(&ended.stderr).contains("results so far"));
    let report = folder.report("r.json");
    assert!(report["interrupted"] == true && report["steps"] == steps_saved(&folder));
    folder.expect(0, "eval digits.onnx --input so-far.npy --out p.npy --device cpu");
    assert!(folder.array("p.npy").data()[3] > 0.95);
}

#[test]
fn the_same_seed_gives_the_same_bits() {
    let folder = Folder::new();
    for device in ["cpu", "gpu"] {
        let noisy = format!("explain digits.onnx --input seven.npy --method smoothgrad --device {device}");
        let bytes = |seed: u64| {
            folder.expect(0, &format!("{noisy} --seed {seed} --out x.npy"));
            fs::read(folder.path("x.npy")).unwrap()
        };
        let first = bytes(5);
        assert!(first == bytes(5) && first != bytes(6));
    }
}

#[test]
fn a_run_that_began_without_bounds_goes_on_into_a_picture() {
    let folder = Folder::new();
    let line = "optimize digits.onnx --input seven.npy --minimize cross_entropy(probabilities,3) --device cpu --checkpoint run";
    folder.expect(0, &format!("{line} --steps 5"));
    let [_, notices] = folder.expect(0, &format!("{line} --steps 9 --out three.png"));
    assert!(notices.contains("going on from") && notices.contains("stays within 0..1"), "{notices}");
}
