//! `backdrive falsify` on the embedded digit classifier.

use std::process::Command;

use super::*;

/// The exit status, both streams and the result file, which holds `old` beforehand.
fn falsify(condition: &str, timeout: &str) -> (Option<i32>, String, String, String) {
    let folder = tempfile::tempdir().unwrap();
    let (property, out) = (folder.path().join("digits.vnnlib"), folder.path().join("result.txt"));
    std::fs::write(&property, text(784, 10, &format!("{}\n(assert {condition})", unit_box(784)))).unwrap();
    std::fs::write(&out, "old").unwrap();
    let mut command = Command::new(crate::command_path());
    command.args(["falsify", "assets/digits.onnx"]).arg(property);
    let output = command.args(["--device", "cpu", "--timeout", timeout, "--out"]).arg(&out).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code(), stdout, stderr, std::fs::read_to_string(out).unwrap())
}

#[test]
fn a_counterexample_is_printed_and_written() {
    let (status, stdout, _, written) = falsify("(>= Y_4 0.999)", "60");
    assert_eq!((status, &stdout, written.lines().count()), (Some(0), &written, 1 + 784 + 10));
    assert!(written.starts_with("sat\n((X_0 ") && written.ends_with("))\n"), "{written}");
    let four = written.lines().find_map(|line| line.strip_prefix(" (Y_4 ")?.strip_suffix(')')).unwrap();
    assert!(four.parse::<f64>().unwrap() >= 0.999);
}

#[test]
fn a_safe_property_is_unknown_and_never_unsat() {
    let (status, stdout, stderr, written) = falsify("(>= Y_4 1.5)", "0.1");
    assert_eq!((status, &stdout[..], &written[..]), (Some(0), "unknown\n", "unknown\n"));
    assert!(stderr.contains("the closest margin is"), "{stderr}");
}

#[test]
fn a_syntax_error_names_the_file_and_line_and_keeps_the_old_result() {
    let (status, _, stderr, written) = falsify("(=> Y_4 1)", "60");
    assert_eq!((status, &written[..]), (Some(1), "old"));
    assert!(stderr.contains("digits.vnnlib: line 2"), "{stderr}");
}
