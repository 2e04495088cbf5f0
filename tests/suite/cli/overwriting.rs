//! No result may take the place of a file that the command reads, or of another result.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use backdrive::io;

use super::{Folder, TOWARDS_THREE, seven};
use crate::model::files::external;

const ATTACK: &str = "attack digits.onnx --norm linf --eps 0.1 --steps 1";
const DREAM: &str = "dream timm --layer layer1 --steps 1 --size 32";
const STYLE: &str = "style timm --content a.png --style b.png --steps 1 --size 32";

fn folder() -> Folder {
    let folder = Folder::new();
    for name in ["timm", "set", "frames"] {
        fs::create_dir(folder.path(name)).unwrap();
    }
    for name in ["config.json", "model.safetensors"] {
        fs::copy(Path::new("tests/data/timm/resnet").join(name), folder.path("timm").join(name)).unwrap();
    }
    for name in ["a.png", "b.png", "set/c.png", "frames/000000.png"] {
        io::write_picture(folder.path(name), &io::fit_picture(&seven(), [32, 32, 3]).unwrap()).unwrap();
    }
    fs::copy(folder.path("seven.npy"), folder.path("run.points")).unwrap();
    fs::write(folder.path("labels.txt"), "7").unwrap();
    fs::write(folder.path("p.vnnlib"), PROPERTY).unwrap();
    fs::write(folder.path("adder.onnx"), external("weights", 0)).unwrap();
    fs::write(folder.path("weights"), [0; 8]).unwrap();
    io::write_arrays(folder.path("x.npy"), &[("x", backdrive::Tensor::full([2], 1.0).unwrap())]).unwrap();
    folder
}

const PROPERTY: &str = "(declare-const X_0 Real) (declare-const X_1 Real) (declare-const Y_0 Real)
    (declare-const Y_1 Real) (assert (>= X_0 0)) (assert (<= X_0 1)) (assert (>= X_1 0)) (assert (<= X_1 1))
    (assert (>= Y_0 0.5))";

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut files = BTreeMap::new();
    for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() && !path.is_symlink() {
            files.extend(contents(&path));
        }
        files.insert(path.clone(), fs::read(path).unwrap_or_default());
    }
    files
}

/// Each command must be refused with `words`, and leave every file as it was.
#[track_caller]
fn assert_refused(folder: &Folder, words: &str, lines: &[&str]) {
    let before = contents(folder.0.path());
    for line in lines {
        let [_, said] = folder.expect(2, &format!("{line} --device cpu"));
        assert!(said.contains(words), "{line}: {said}");
        assert!(contents(folder.0.path()) == before, "{line} changed a file");
    }
}

#[test]
fn no_result_replaces_the_model() {
    let lines = [
        "eval digits.onnx --input seven.npy --report digits.onnx",
        "eval adder.onnx --input x.npy --report weights",
        "falsify adder.onnx p.vnnlib --out adder.onnx",
        &format!("{ATTACK} --input seven.npy --report digits.onnx"),
        &format!("{DREAM} --report timm/config.json"),
        &format!("{STYLE} --checkpoint timm/model.safetensors"),
    ];
    assert_refused(&folder(), "which is read as the model", &lines);
}

#[test]
fn no_result_replaces_an_input() {
    let lines = [
        "eval digits.onnx --input image=seven.npy --out seven.npy",
        "grad digits.onnx --input seven.npy --minimize sum(probabilities) --out seven.npy",
        "jacobian digits.onnx --input seven.npy --tensor probabilities --out seven.npy",
        "explain digits.onnx --input a.png --method saliency --out a.png",
        "explain digits.onnx --input a.png --method integrated-gradients --baseline b.png --out b.png",
        "falsify adder.onnx p.vnnlib --out p.vnnlib",
        "optimize digits.onnx --input a.png --minimize sum(probabilities) --plot a.png",
        &format!("{TOWARDS_THREE} --checkpoint seven.npy"),
        &format!("{ATTACK} --input seven.npy --out seven.npy"),
        &format!("{ATTACK} --input seven.npy --labels labels.txt --report labels.txt"),
        &format!("{ATTACK} --input set --sheet set/c.png"),
        &format!("{ATTACK} --input run.points --out out.npy --checkpoint run"),
        &format!("{DREAM} --input a.png --out a.png"),
        &format!("{STYLE} --out a.png"),
        &format!("{STYLE} --out b.png"),
        &format!("{STYLE} --start frames/000000.png --frames frames"),
    ];
    assert_refused(&folder(), "would replace", &lines);
}

#[test]
fn no_two_results_share_a_file() {
    let lines = [
        "eval digits.onnx --input seven.npy --out y.npy --report set/../y.npy",
        &format!("{ATTACK} --input set --out frames --sheet frames/c.png"),
        &format!("{DREAM} --report dream.png"),
        &format!("{STYLE} --frames frames --out frames/000001.png"),
        &format!("{STYLE} --frames new --report new"),
    ];
    assert_refused(&folder(), "both name", &lines);
}

#[cfg(unix)]
#[test]
fn links_are_seen_through() {
    let folder = folder();
    for (link, target) in
        [("link.npy", "seven.npy"), ("here", "."), ("later.npy", "y.npy"), ("frames/c.png", "../a.png")]
    {
        std::os::unix::fs::symlink(target, folder.path(link)).unwrap();
    }
    fs::hard_link(folder.path("seven.npy"), folder.path("hard.npy")).unwrap();
    let lines = [
        "eval digits.onnx --input seven.npy --out link.npy",
        "eval digits.onnx --input link.npy --out seven.npy",
        "eval digits.onnx --input seven.npy --out here/seven.npy",
        "eval digits.onnx --input seven.npy --out hard.npy",
        &format!("{STYLE} --frames new/../frames --start frames/000000.png"),
    ];
    assert_refused(&folder, "would replace", &lines);
    let lines = [
        "eval digits.onnx --input seven.npy --out later.npy --report y.npy",
        "eval digits.onnx --input seven.npy --out here/y.npy --report y.npy",
        &format!("{ATTACK} --input set --out frames --plot a.png"),
    ];
    assert_refused(&folder, "both name", &lines);
}

#[test]
fn results_may_lie_beside_the_inputs_and_replace_earlier_results() {
    let folder = folder();
    let line = "style timm --content a.png --style a.png --steps 1 --size 32 --frames . --out set/c.png --device cpu";
    folder.expect(0, line);
    folder.expect(0, line);
}
