//! Which device a command takes, and what it says of it.

use super::Folder;

/// The exit status and standard error of `line`, with `variable` set.
fn with_variable(line: &str, variable: &str, value: &str) -> (Option<i32>, String) {
    let output = Folder::new().command(line).env(variable, value).output().unwrap();
    (output.status.code(), String::from_utf8(output.stderr).unwrap())
}

const EVAL: &str = "eval digits.onnx --input seven.npy";

#[test]
fn an_adapter_that_does_not_exist_is_an_error() {
    for (variable, value) in [("BACKDRIVE_GPU", "97"), ("BACKDRIVE_GPU", "first"), ("WGPU_ADAPTER_NAME", "abacus")] {
        for line in [EVAL, "devices", ""] {
            let (status, said) = with_variable(line, variable, value);
            assert!(status == Some(1) && said.contains(&format!("{variable}={value}")), "`{line}`: {said}");
        }
    }
}

#[test]
fn auto_says_why_it_took_the_cpu() {
    let (status, said) = with_variable(EVAL, "WGPU_BACKEND", "gl");
    assert!(status == Some(0) && said.contains("because no GPU adapter was found for WGPU_BACKEND=gl"), "{said}");
}

#[test]
fn devices_lists_no_feature_that_is_not_used() {
    let output = Folder::new().command("devices").env("BACKDRIVE_DEFAULT_LIMITS", "1").output().unwrap();
    let listed = String::from_utf8(output.stdout).unwrap();
    let features: Vec<_> = listed.lines().filter(|line| line.contains("features")).collect();
    assert!(!features.is_empty() && features.iter().all(|line| line.ends_with("none")), "{listed}");
}

#[test]
fn success_without_a_login_session_prints_no_error() {
    let folder = Folder::new();
    let output = folder.command(&format!("{EVAL} --device gpu")).env_remove("XDG_RUNTIME_DIR").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && !said.contains("error"), "{said}");
}

#[test]
fn a_dumped_plan_has_its_shaders_and_replaces_nothing() {
    let folder = Folder::new();
    let line = format!("{EVAL} --device gpu --dump-plan dump");
    folder.expect(0, &line);
    let plan = std::fs::read_to_string(folder.path("dump/plan.txt")).unwrap();
    let shaders = std::fs::read_dir(folder.path("dump")).unwrap().count() - 1;
    // The stages of a band are indented.
    let kernels = plan.lines().filter(|line| !line.starts_with(' ')).count();
    assert!(plan.contains("step: conv") && shaders >= kernels, "{shaders} shaders for {plan}");
    assert!(folder.expect(1, &line)[1].contains("not empty"));
}

#[test]
fn auto_opens_no_gpu_for_a_job_that_ends_sooner() {
    assert!(Folder::new().expect(0, EVAL)[1].contains("ends before a GPU would be open"));
}

#[test]
fn only_a_hardware_gpu_is_tuned() {
    assert!(Folder::new().expect(1, "tune digits.onnx --device cpu")[1].contains("only a hardware GPU can be tuned"));
}

#[test]
fn a_setting_of_the_gpu_that_makes_no_sense_is_refused() {
    for (variable, value) in [("BACKDRIVE_CHECK", "off"), ("BACKDRIVE_GPU_UNITS", "0")] {
        let (status, said) = with_variable(&format!("{EVAL} --device gpu"), variable, value);
        assert!(status == Some(2) && said.contains(variable), "{said}");
    }
}
