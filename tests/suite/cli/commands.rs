//! What each command prints and writes, and how it fails.

use std::fs;

use backdrive::Tensor;
use backdrive::io::{self, Contents};

use super::{Folder, TOWARDS_THREE, seven};

#[test]
fn the_demo_turns_a_seven_into_a_three() {
    let [shown, _] = Folder::new().expect(0, "");
    assert!(shown.contains("before: the model reads 7") && shown.contains("after: the model reads 3"), "{shown}");
}

#[test]
fn inspect_devices_and_completions_describe_what_there_is() {
    let folder = Folder::new();
    let [shown, _] = folder.expect(0, "inspect digits.onnx --device cpu");
    for words in ["image [?, 28, 28, 1]", "conv2d_8/Relu:0 [1, 32, 7, 7]", "kFLOPs", "Adam step", "KiB of memory"] {
        assert!(shown.contains(words), "{words} is not in {shown}");
    }
    assert!(folder.expect(0, "devices")[0].contains(&backdrive::Device::gpu().unwrap().name()));
    assert!(folder.expect(0, "completions bash")[0].contains("--max-memory"));
}

#[test]
fn a_gpu_is_chosen_by_its_number() {
    let folder = Folder::new();
    let inspect = |number| folder.command("inspect digits.onnx --device gpu").env("BACKDRIVE_GPU", number).output();
    assert!(inspect("0").unwrap().status.success());
    for number in ["999", "first"] {
        let refusal = inspect(number).unwrap();
        assert!(!refusal.status.success() && String::from_utf8(refusal.stderr).unwrap().contains("count from 0 to"));
    }
}

#[test]
fn inspect_takes_a_labelled_set_but_no_array_that_does_not_fit() {
    let folder = Folder::new();
    let full = |shape: &[usize]| Tensor::full(shape, 0.0).unwrap();
    io::write_arrays(folder.path("set.npz"), &[("image", full(&[5, 28, 28, 1])), ("label", full(&[5]))]).unwrap();
    let [shown, notices] = folder.expect(0, "inspect digits.onnx --input set.npz --device cpu");
    assert!(shown.contains("probabilities [5, 10]") && notices.contains("`label`"), "{shown}{notices}");
    io::write_arrays(folder.path("rgb.npy"), &[("image", full(&[1, 28, 28, 3]))]).unwrap();
    assert!(folder.expect(1, "inspect digits.onnx --input rgb.npy --device cpu")[1].contains("[?, 28, 28, 1]"));
}

#[test]
fn an_optimised_picture_is_read_back_as_its_class() {
    let folder = Folder::new();
    io::write_picture(folder.path("large=1.PNG"), &io::fit_picture(&seven(), [56, 56, 3]).unwrap()).unwrap();
    for device in ["cpu", "gpu"] {
        let given = "optimize digits.onnx --input image=large=1.PNG --maximize -cross_entropy(probabilities,3)";
        let rest = "--bounds image=0:1 --linf image=128/255 --steps 60 --out three.png --report r.json --plot loss.svg";
        let [table, notices] = folder.expect(0, &format!("{given} {rest} --profile --device {device}"));
        assert!(notices.contains("resized from 56×56 to 28×28") && table.contains("GFLOP/s"), "{notices}{table}");
        let report = folder.report("r.json");
        assert!(report["version"] == 1 && report["steps"] == 60 && report["loss"][0].as_f64().unwrap() < -2.0);
        assert!(report["loss"][59].as_f64().unwrap() > -0.05 && report["seconds"].as_f64().unwrap() > 0.0);
        assert!(fs::read_to_string(folder.path("loss.svg")).unwrap().contains("<polyline"));
        folder.expect(0, "eval digits.onnx --input three.png --out p.npy --device cpu");
        assert!(folder.array("p.npy").data()[3] > 0.95);
    }
}

#[test]
fn grad_writes_zeros_and_a_notice_for_an_input_that_the_goal_ignores() {
    let folder = Folder::new();
    fs::write(folder.path("six.onnx"), include_bytes!("../../../assets/six_inputs.onnx")).unwrap();
    let ones = |width: usize| Tensor::full([1, width], 1.0).unwrap();
    io::write_arrays(folder.path("x.npz"), &[("x1_model_input", ones(3)), ("x5_model_input", ones(2))]).unwrap();
    let line = "grad six.onnx --input x.npz --maximize sum(x1_model_input^2) --device cpu";
    let [shown, notices] = folder.expect(0, &format!("{line} --out g.npz"));
    assert!(shown.contains("goal: 3") && notices.contains("does not depend on `x5_model_input`"), "{shown}{notices}");
    let want = [("x1_model_input", [2.0; 3].to_vec()), ("x5_model_input", [0.0; 2].to_vec())];
    let want = want.map(|(name, values)| (name.to_owned(), Tensor::new([1, values.len()], values).unwrap()));
    assert_eq!(io::read(folder.path("g.npz")).unwrap(), Contents::Arrays(want.into()));
    assert!(folder.expect(2, &format!("{line} --out g.npy"))[1].contains("one array"));
    assert!(folder.expect(2, "eval six.onnx --input seven.npy")[1].contains("NAME=seven.npy"));
}

#[test]
fn a_failure_names_its_cause_and_leaves_the_output_alone() {
    let folder = Folder::new();
    fs::write(folder.path("out.npy"), "earlier").unwrap();
    for (status, flags, words) in [
        (2, "--maximize sum(image)", "cannot be used with"),
        (2, "--bounds image=1", "image=0:1"),
        (2, "--bounds 0:1", "input's name"),
        (2, "--linf image=-1/-2", "0 or more"),
        (2, "--bounds image=1:0", "bounds"),
        (2, "--l2 image=1 --l2 image=2", "twice"),
        (2, "--lr -1", "learning rate"),
        (2, "--input seven.npy", "twice"),
        (2, "--checkpoint ./out.npy", "both name"),
        (1, "--input extra=seven.npy", "`extra`"),
        (1, "--wrt imag", "did you mean `image`"),
        (1, "--bounds image=0:0.5", "outside its bounds"),
        (1, "--optimizer sgd --lr 3e38", "not finite at step"),
        (1, "--max-memory 1kB", "--max-memory"),
        (1, "--report absent/r.json", "absent"),
        (1, "--checkpoint absent/run", "its folder does not exist"),
    ] {
        let [_, message] = folder.expect(status, &format!("{TOWARDS_THREE} --device cpu --out out.npy {flags}"));
        assert!(message.contains(words), "{flags}: {message}");
        assert_eq!(fs::read(folder.path("out.npy")).unwrap(), b"earlier");
    }
}

#[test]
fn an_output_that_cannot_be_written_is_found_before_the_work() {
    let folder = Folder::new();
    let endless = format!("{TOWARDS_THREE} --device cpu --steps 1000000000000");
    assert!(folder.expect(1, &format!("{endless} --out absent/x.npz"))[1].contains("absent"));
    assert!(folder.expect(2, &format!("{endless} --out x.txt"))[1].contains(".npz"));
}

#[cfg(unix)]
#[test]
fn an_attack_does_not_overwrite_its_originals_through_links() {
    let folder = Folder::new();
    for name in ["all", "chosen"] {
        fs::create_dir(folder.path(name)).unwrap();
    }
    io::write_picture(folder.path("all/7.png"), &seven()).unwrap();
    std::os::unix::fs::symlink(folder.path("all/7.png"), folder.path("chosen/7.png")).unwrap();
    let attack = "attack digits.onnx --input chosen --norm linf --eps 0.3 --method fgsm --device cpu --out";
    for out in ["chosen", "all"] {
        assert!(folder.expect(2, &format!("{attack} {out}"))[1].contains("originals"));
    }
    assert!(folder.expect(2, &format!("{attack} new"))[1].contains("end the name with `/`"));
    folder.expect(0, &format!("{attack} new/"));
    assert_eq!(folder.array("all/7.png"), seven());
}

#[test]
fn a_picture_that_loses_values_comes_with_a_notice() {
    let (folder, line) = (Folder::new(), format!("{TOWARDS_THREE} --device cpu --steps 5 --out x.png"));
    assert!(folder.expect(0, &format!("{line} --bounds image=:"))[1].contains("clamped"));
    let [_, said] = folder.expect(0, &line);
    assert!(said.contains("stays within 0..1") && !said.contains("clamped"), "{said}");
    assert!(!folder.expect(0, &format!("{line} --bounds image=0:1"))[1].contains("clamped"));
}

#[test]
fn a_hub_name_without_its_prefix_is_shown_the_way() {
    assert!(Folder::new().expect(1, "inspect timm/resnet18.a1_in1k")[1].contains("hf:OWNER/NAME"));
}

#[test]
fn optimize_reports_each_sample_and_saves_the_outputs() {
    let folder = Folder::new();
    let pixels = [seven().data(), &[0.0; 784]].concat();
    io::write_arrays(folder.path("two.npy"), &[("image", Tensor::new([2, 28, 28, 1], pixels).unwrap())]).unwrap();
    // The blank picture has no logarithm.
    let given = "optimize digits.onnx --input two.npy --device cpu --bounds image=0:1 --steps 2000";
    let goal = "--minimize cross_entropy(probabilities,3)+1e-9*sum(log(image[:,14,14]+image[:,8,14]+image[:,20,13]))";
    let rest = "--tolerance 0.05 --report r.json --out x.npy --save-outputs p.npy";
    let [shown, notices] = folder.expect(0, &format!("{given} {goal} {rest}"));
    assert!(shown.contains("settled after") && shown.contains("probabilities [2, 10]"), "{shown}");
    assert!(notices.contains("sample 1: the loss is not finite at step 1"), "{notices}");
    let report = folder.report("r.json");
    assert!(report["retired"] == serde_json::json!([1]) && report["settled"] == true, "{report}");
    assert!(report["steps"].as_u64().unwrap() < 2000 && report["sample_losses"][1].is_null(), "{report}");
    folder.expect(0, "eval digits.onnx --input x.npy --out q.npy --device cpu");
    let [saved, evaluated] = ["p.npy", "q.npy"].map(|name| folder.array(name).into_data());
    assert!(saved.len() == 20 && saved.iter().zip(&evaluated).all(|(a, b)| (a - b).abs() < 1e-6));
    assert!((report["sample_losses"][0].as_f64().unwrap() + f64::from(saved[3].ln()) / 2.0).abs() < 1e-5, "{report}");
    assert!(folder.expect(2, &format!("{given} {goal} --save-outputs p.png"))[1].contains(".npz"));
}

#[test]
fn the_command_adds_its_flags_to_the_librarys_hints() {
    let folder = Folder::new();
    io::write_arrays(folder.path("large.npy"), &[("image", Tensor::full([28, 28, 1], 9.0).unwrap())]).unwrap();
    let [_, refusal] = folder.expect(1, "attack digits.onnx --input large.npy --norm linf --eps 0.1 --device cpu");
    assert!(refusal.contains("--mean and --std"), "{refusal}");
    let model = backdrive::Model::load("assets/digits.onnx").unwrap();
    let attack = backdrive::attack::Attack::new(&model, backdrive::attack::Norm::Linf, [0.1]);
    let refusal = attack.input("image", folder.array("large.npy")).run(&backdrive::Device::cpu()).unwrap_err();
    assert!(refusal.to_string().contains("normalised") && !refusal.to_string().contains("--"), "{refusal}");
}
