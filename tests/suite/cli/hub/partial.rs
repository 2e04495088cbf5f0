//! A file that the cache lacks is not thereby one that the model lacks.

use std::fs;

use super::mock::Response;
use super::{FIRST, User};

const NO_PROCESSOR: &str = "has no preprocessor_config.json";

/// Someone whose hub has an ONNX model, perhaps with a processor.
fn user(has_processor: bool) -> User {
    let user = User::new();
    user.hub.answer(move |request| {
        let name = request.path.rsplit('/').next().unwrap();
        let response = match name {
            "model.onnx" => Response::file(include_bytes!("../../../../assets/digits.onnx")),
            "preprocessor_config.json" if has_processor => Response::file(br#"{"image_mean": 0.5}"#),
            _ => Response::page(404),
        };
        response.with("X-Repo-Commit", FIRST).with("ETag", name)
    });
    user
}

#[test]
fn half_a_model_is_completed_or_refused() {
    let mut user = user(true);
    assert_eq!(user.load(0), "");
    let processor = user.cached(&format!("snapshots/{FIRST}/preprocessor_config.json"));
    fs::remove_file(&processor).unwrap();
    user.variables.push(("HF_HUB_OFFLINE", "1"));
    assert!(user.load(1).contains("preprocessor_config.json is not in the cache"));
    user.variables.pop();
    assert!(user.command(FIRST).status().unwrap().success());
    assert!(processor.exists());
}

#[test]
fn a_missing_file_is_known_offline_by_its_mark_or_by_the_list_of_files() {
    let mut user = user(false);
    assert!(user.load(0).contains(NO_PROCESSOR));
    assert!(user.cached(&format!(".no_exist/{FIRST}/preprocessor_config.json")).is_file());
    user.variables.push(("HF_HUB_OFFLINE", "1"));
    assert!(user.load(0).contains(NO_PROCESSOR));

    fs::remove_dir_all(user.cached(".no_exist")).unwrap();
    user.load(1);
    fs::create_dir(user.cached("trees")).unwrap();
    let tree = r#"{"format_version": 1, "files": {"model.onnx": {"size": 1, "blob_id": "b"}}}"#;
    fs::write(user.cached(&format!("trees/{FIRST}.json")), tree).unwrap();
    assert!(user.load(0).contains(NO_PROCESSOR));
}

#[test]
fn a_revision_may_hold_slashes() {
    let user = user(true);
    assert!(user.command("refs/pr/1").status().unwrap().success());
    assert!(user.hub.requests().iter().all(|request| request.path.contains("/resolve/refs%2Fpr%2F1/")));
    assert_eq!(fs::read_to_string(user.cached("refs/refs/pr/1")).unwrap(), FIRST);
}
