//! `backdrive attack` on the embedded digit classifier.

use std::path::Path;
use std::process::{Command, Output, Stdio};

use backdrive::io::{self, Contents};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

/// One of each digit, in order.
fn digits() -> Vec<f32> {
    include_bytes!("../../../assets/digits.u8").iter().map(|&level| f32::from(level) / 255.0).collect()
}

/// A folder that holds `digits.npz`, in which the label of the 4 is wrong, and `in/0.png` to `in/2.png`.
fn folder() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let labels = Tensor::new([10], [0.0, 1.0, 2.0, 3.0, 0.0, 5.0, 6.0, 7.0, 8.0, 9.0]).unwrap();
    let arrays = [("image", Tensor::new([10, 28, 28, 1], digits()).unwrap()), ("label", labels)];
    io::write_arrays(folder.path().join("digits.npz"), &arrays).unwrap();
    std::fs::create_dir(folder.path().join("in")).unwrap();
    for (digit, pixels) in digits().chunks(784).take(3).enumerate() {
        let picture = Tensor::new([28, 28, 1], pixels).unwrap();
        io::write_picture(folder.path().join(format!("in/{digit}.png")), &picture).unwrap();
    }
    folder
}

fn command(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(crate::command_path());
    let model = std::path::absolute("assets/digits.onnx").unwrap();
    command.current_dir(folder).arg("attack").arg(model).args(["--device", "cpu"]).args(args.split(' '));
    command
}

fn read_report(folder: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(folder.join("report.json")).unwrap()).unwrap()
}

/// The standard output and the report of a run that succeeds.
#[track_caller]
fn attack(folder: &Path, args: &str) -> (String, Value) {
    let Output { status, stdout, stderr } = command(folder, args).args(["--report", "report.json"]).output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    (String::from_utf8(stdout).unwrap(), read_report(folder))
}

fn values(path: impl AsRef<Path>) -> Vec<f32> {
    match io::read(path).unwrap() {
        Contents::Arrays(mut arrays) => arrays.remove(0).1.into_data(),
        Contents::Array(array) | Contents::Picture(array) => array.into_data(),
        _ => unreachable!(),
    }
}

fn farthest(a: &[f32], b: &[f32]) -> f32 {
    assert!(a.len() == b.len() && a.iter().all(|x| x.is_finite()));
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f32::max)
}

#[test]
fn a_set_gives_a_table_a_report_a_plot_and_a_sheet() {
    let folder = folder();
    let (folder, args) = (folder.path(), "--norm linf --eps 0,1/255,0.3 --steps 10");
    let (table, report) = attack(folder, &format!("--input digits.npz {args} --out a.npz --plot p.svg --sheet s.png"));
    let words = table.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.starts_with("10 samples: 9 right when clean, 1 already wrong"), "{table}");
    assert!(words.ends_with("0 9 90.0% 1/255 9 90.0% 0.3 0 0.0%"), "{table}");
    let last = &report["results"][2];
    assert_eq!(json!([report["samples"], report["clean_correct"], report["already_wrong"]]), json!([10, 9, 1]));
    assert_eq!(json!([last["norm"], last["eps"], last["robust_correct"]]), json!(["linf", 0.3, 0]));
    assert!((0.29..0.300_001).contains(&farthest(&values(folder.join("a.npz")), &digits())));
    assert!(std::fs::read_to_string(folder.join("p.svg")).unwrap().contains("Accuracy under attack"));
    assert!(io::read_picture(folder.join("s.png")).unwrap().shape()[1] > 6 * 112);

    let (_, again) = attack(folder, "--input a.npz --labels digits.npz --norm l2 --eps 0");
    assert_eq!((&again["clean_correct"], &again["clean_classes"]), (&json!(0), &last["classes"]));
}

#[test]
fn shards_add_up_to_the_whole() {
    let folder = folder();
    let part = |shard: &str| {
        let args = format!("--input digits.npz --norm l2 --eps 1 --method pgd --steps 3 --out a.npy --shard {shard}");
        (attack(folder.path(), &args).1["first"].clone(), values(folder.path().join("a.npy")))
    };
    let (firsts, points): (Vec<_>, Vec<_>) = ["3/3", "1/3", "2/3"].into_iter().map(part).unzip();
    assert_eq!((json!(firsts), points.concat()), (json!([0, 3, 6]), part("0/1").1));
    assert!(part("0/20").1.is_empty());
}

#[test]
fn saved_pictures_are_still_adversarial_and_inside_the_radius() {
    let folder = folder();
    let folder = folder.path();
    std::fs::write(folder.join("labels.txt"), "\u{feff}0\r\n1\r\n2\r\n").unwrap();
    let (_, report) = attack(folder, "--input in --labels labels.txt --norm linf --eps 60.9/255 --steps 10 --out out/");
    assert_eq!(json!([report["clean_correct"], report["results"][0]["robust_correct"]]), json!([3, 0]));
    assert_eq!(attack(folder, "--input out --norm linf --eps 0").1["clean_classes"], report["results"][0]["classes"]);
    assert_near(&[255.0 * farthest(&values(folder.join("out/1.png")), &digits()[784..2 * 784])], &[60.0], 1e-3);

    attack(folder, "--input in/1.png --norm l2 --eps 4 --target 7 --out seven.PNG");
    assert_eq!(attack(folder, "--input seven.PNG --norm l2 --eps 0").1["clean_classes"], json!([7]));
    let changes =
        values(folder.join("seven.PNG")).into_iter().zip(digits().split_off(784)).map(|(a, b)| (a - b).powi(2));
    assert!(changes.sum::<f32>() <= 16.0001);
}

#[test]
fn mistakes_are_named_and_write_nothing() {
    let folder = folder();
    std::fs::write(folder.path().join("few.txt"), "1 2").unwrap();
    std::fs::write(folder.path().join("words.txt"), "1\ncat").unwrap();
    std::fs::create_dir(folder.path().join("empty")).unwrap();
    let before = std::fs::read_dir(folder.path()).unwrap().count();
    for (args, status, words) in [
        ("--input digits.npz --eps -1", 2, "0 or more"),
        ("--input digits.npz --eps 1/0", 2, "8/255"),
        ("--input digits.npz --eps 1 --shard 3/2", 2, "I/N"),
        ("--input digits.npz --eps 1 --target 10", 2, "0 to 9"),
        ("--input digits.npz --eps 1 --out a.png", 2, "one sample"),
        ("--input in/0.png --eps 1 --out a.jpg", 2, "changes pixels"),
        ("--input in --eps 1 --out in", 2, "originals"),
        ("--input digits.npz --eps 1 --out missing/a.npz", 1, "does not exist"),
        ("--input digits.npz --eps 1 --out a.npz --bounds -1:0.5", 1, "outside its bounds -1..0.5"),
        ("--input digits.npz --eps 1 --out a.npz --labels few.txt", 1, "10 samples"),
        ("--input digits.npz --eps 1 --out a.npz --labels words.txt", 1, "line 2"),
        ("--input digits.npz --input extra=in/0.png --eps 1", 1, "`extra` is unused"),
        ("--input empty --eps 1", 1, "no pictures"),
        ("--input . --eps 1", 1, "10 classes, and 1 of the folders hold pictures"),
        ("--input digits.npz --eps 1 --target cat", 2, "--classes"),
        ("--input digits.npz --eps 1 --smallest", 2, "cannot be used with"),
        ("--input digits.npz --eps 1 --universal --out a.png", 2, "negative values"),
    ] {
        let output = command(folder.path(), args).args(["--norm", "linf"]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(status) && message.contains(words), "{args}: {message}");
    }
    assert_eq!(std::fs::read_dir(folder.path()).unwrap().count(), before);
}

#[cfg(unix)]
#[test]
fn ctrl_c_writes_the_result_so_far_beside_a_whole_one() {
    let folder = folder();
    let endless = "--input digits.npz --norm linf --eps 0.001 --steps 10000000 --checkpoint saved";
    std::fs::write(folder.path().join("a.npy"), "a whole result").unwrap();
    let mut child = command(folder.path(), endless)
        .args(["--out", "a.npy", "--report", "report.json"])
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    // The first checkpoint shows that the attack is under way.
    while !folder.path().join("saved").exists() {
        assert_eq!(child.try_wait().unwrap(), None);
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    assert_eq!(child.wait().unwrap().code(), Some(130));
    let (report, points) = (read_report(folder.path()), values(folder.path().join("a.partial.npy")));
    assert_eq!(std::fs::read(folder.path().join("a.npy")).unwrap(), b"a whole result");
    assert_eq!((&report["interrupted"], &report["samples"]), (&json!(true), &json!(points.len() / 784)));
    assert_near(&[farthest(&points, &digits()[..points.len()])], &[0.001], 1e-6);
}

#[test]
fn classes_come_from_folders_tables_and_names() {
    let folder = folder();
    let folder = folder.path();
    let write = |name: &str, text: &str| std::fs::write(folder.join(name), text).unwrap();
    write(
        "names.txt",
        "\u{feff}zero, nought\r\none\r\ntwo\r\nthree\r\nfour\r\nfive\r\nsix\r\nseven\r\neight\r\nnine\r\n",
    );
    write("labels.csv", "File;Label\nin/2.png;two\n0.png;Nought\n1.png;7\n");
    let labels =
        |args: &str| attack(folder, &format!("{args} --classes names.txt --norm linf --eps 0")).1["labels"].take();
    assert_eq!(labels("--input in --labels labels.csv"), json!([0, 7, 2]));

    for (digit, name) in ["zero", "one", "two"].into_iter().enumerate() {
        std::fs::create_dir_all(folder.join("set").join(name)).unwrap();
        std::fs::copy(folder.join(format!("in/{digit}.png")), folder.join(format!("set/{name}/a.png"))).unwrap();
    }
    assert_eq!(labels("--input set --out found/"), json!([1, 2, 0]));
    assert_eq!(values(folder.join("found/two-a.png")), values(folder.join("in/2.png")));
    for among_the_classes in ["--out set/", "--out set/found/", "--sheet set/one/sheet.png"] {
        let line = format!("--input set --classes names.txt --norm linf --eps 0 {among_the_classes}");
        assert_eq!(command(folder, &line).output().unwrap().status.code(), Some(2), "{line}");
    }
    let report = attack(folder, "--input in/1.png --classes names.txt --norm linf --eps 0.5 --target Seven").1;
    assert_eq!(json!([report["target"], report["results"][0]["classes"]]), json!([7, [7]]));
}

#[test]
fn numbered_pictures_come_in_the_order_of_their_numbers() {
    let folder = folder();
    let folder = folder.path();
    std::fs::rename(folder.join("in/0.png"), folder.join("in/10.png")).unwrap();
    assert_eq!(attack(folder, "--input in --norm linf --eps 0").1["clean_classes"], json!([1, 2, 0]));
}

#[test]
fn a_crop_keeps_the_centre() {
    let folder = folder();
    let framed: Vec<_> = digits()[..784].chunks(28).flat_map(|line| [&[1.0; 6], line, &[1.0; 6]].concat()).collect();
    io::write_picture(folder.path().join("wide.png"), &Tensor::new([28, 40, 1], framed).unwrap()).unwrap();
    attack(folder.path(), "--input wide.png --crop --norm linf --eps 0 --out same.npz");
    assert_near(&values(folder.path().join("same.npz")), &digits()[..784], 1e-6);
}

#[test]
fn the_smallest_changes_give_the_curve_and_the_median() {
    let report = attack(folder().path(), "--input in --norm l2 --smallest --steps 10").1;
    let mut distances: Vec<_> = report["distances"].as_array().unwrap().iter().map(|x| x.as_f64().unwrap()).collect();
    distances.sort_by(f64::total_cmp);
    assert_eq!(report["median_distance"], distances[1]);
    let curve =
        report["results"].as_array().unwrap().iter().map(|result| json!([result["eps"], result["robust_correct"]]));
    assert_eq!(curve.collect::<Vec<_>>(), [0, 1, 2].map(|place| json!([distances[place], 2 - place])));
}
