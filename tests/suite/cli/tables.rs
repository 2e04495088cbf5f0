//! Tables and typed values as inputs and results, and `design`.

use rten_onnx::onnx::ModelProto;

use super::Folder;
use crate::model::sketch::proto;

fn folder_with(model: &ModelProto, files: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    std::fs::write(folder.path("model.onnx"), model.write_buf().unwrap()).unwrap();
    files.iter().for_each(|(name, text)| std::fs::write(folder.path(name), text).unwrap());
    folder
}

fn text(folder: &Folder, name: &str) -> String {
    std::fs::read_to_string(folder.path(name)).unwrap()
}

#[test]
fn rows_are_samples_and_what_is_written_can_be_read() {
    let folder = folder_with(&proto("input x ?,2; y = Mul x x"), &[("in.csv", "x;z\n1,5;2\n3;-4\n")]);
    folder.expect(0, "eval model.onnx --input in.csv --out y.csv");
    assert_eq!(text(&folder, "y.csv"), "y[0],y[1]\n2.25,4\n9,16\n");
    folder.expect(0, "grad model.onnx --input x=1,-2 --input w=0.5 --minimize sum(w*y) --out slope.csv");
    folder.expect(0, "eval model.onnx --input slope.csv --out y.csv");
    assert_eq!(text(&folder, "y.csv"), "y[0],y[1]\n1,4\n");
    assert!(
        folder.expect(1, "eval model.onnx --input x=1,5,2,5")[1].contains("4 values are typed for `x`, which takes 2")
    );
}

#[test]
fn columns_go_to_the_inputs_of_their_names() {
    let model = proto("input a ?,1; input b ?,1; d = Sub a b; y = Concat d b axis=1");
    let folder = folder_with(&model, &[("in.csv", "id,B,a,label\nfirst,0.25,0.75,0\nsecond,0,1,0\n")]);
    assert!(folder.expect(0, "eval model.onnx --input in.csv --out y.csv")[1].contains("left aside: id, label"));
    assert_eq!(text(&folder, "y.csv"), "y[0],y[1]\n0.5,0.25\n1,0\n");
    folder.expect(0, "attack model.onnx --input in.csv --norm linf --eps 0.125 --out moved.csv --report report.json");
    assert_eq!(folder.report("report.json")["results"][0]["robust_correct"], 1);
    assert_eq!(text(&folder, "moved.csv"), "a,b\n0.625,0.375\n0.875,0.125\n");
}

#[test]
fn design_writes_a_table_or_nothing() {
    let files = [("v.csv", "name,min,max\na,0,2\nb,0,3\n"), ("rows.csv", "a,b\n0.5,1\n"), ("best.csv", "earlier")];
    let folder = folder_with(&proto("input x ?,2; y = Mul x x"), &files);
    let start = "design model.onnx --variables v.csv --outputs u,v --out best.csv";
    assert!(
        folder.expect(1, &format!("{start} --minimize a --subject-to u>=5"))[1].contains("u>=5: missed by 1.0000e0")
    );
    assert_eq!(text(&folder, "best.csv"), "earlier");
    assert!(folder.expect(0, &format!("{start} --minimize -u-v --top 1"))[0].contains("proves no design the best"));
    assert_eq!(text(&folder, "best.csv"), "a,b,u,v,'-u-v,active\n2,3,4,9,-13,max of a; max of b\n");
    let [changes, _] = folder.expect(0, &format!("{start} --near rows.csv --subject-to v>=4"));
    assert!(changes.contains("  b: 1 -> 2") && !changes.contains("  a:"), "{changes}");
    folder.expect(0, &format!("{start} --maximize u --minimize a --plot front.svg"));
    assert!(text(&folder, "front.svg").contains("Pareto front"));
}

#[test]
fn a_first_line_is_no_header_or_row_without_a_word() {
    let rows = "0.25,0.5,0.75\n0.5,0.25,0\n";
    for (first, samples, words) in [
        ("0.1,?,0.3", None, "could be a header or a row"),
        ("0.1,NA,0.3", None, "could be a header or a row"),
        ("0.1,O.2,0.3", None, "could be a header or a row"),
        ("400,410,420", None, "could be a header or a row"),
        ("0.1,0.2,", None, "the cell is empty"),
        ("\"400\",\"410\",\"420\"", Some(2), "taken as the header"),
        ("size,2020,2021", Some(2), "taken as the header"),
        ("1,0.2,0.3", Some(3), "taken as a sample"),
        ("a,b,c\n1,1,1\n\n,,", Some(3), "are skipped: [4]"),
    ] {
        let folder = folder_with(&proto("input x ?,3; y = Identity x"), &[("in.csv", &format!("{first}\n{rows}"))]);
        let [_, said] = folder.expect(i32::from(samples.is_none()), "eval model.onnx --input in.csv --out y.npy");
        assert!(said.contains(words), "{first}: {said}");
        assert!(samples.is_none_or(|samples| folder.array("y.npy").shape() == [samples, 3]), "{first}");
    }
}

#[test]
fn an_empty_cell_feeds_only_what_the_model_imputes() {
    let mut model = proto(
        "input x ?,2; a = Gather x [0] axis=1; b = Gather x [1] axis=1; \
         f = ai.onnx.ml.Imputer a imputed_value_floats=30. replaced_value_float=0.; r = Relu b; y = Add f r",
    );
    model.graph.as_mut().unwrap().node[2].attribute[1].floats = vec![f32::NAN];
    let folder = folder_with(&model, &[("in.csv", "age,fare\n,1\nNA,2\n5,3\n"), ("both.csv", "age,fare\n1,2\n,\n")]);
    folder.expect(0, "eval model.onnx --input in.csv --out y.csv");
    assert_eq!(text(&folder, "y.csv"), "y\n31\n32\n8\n");
    assert!(folder.expect(1, "eval model.onnx --input both.csv")[1].contains("feature 1 of `x`"));
}

#[test]
fn a_column_that_may_hold_the_labels_is_never_passed_over() {
    let model = proto("input a ?,1; input b ?,1; y = Concat a b axis=1");
    let files = ["class", "species"].map(|name| format!("a,b,{name}\n0.9,0.1,1\n0.1,0.9,1\n"));
    let folder = folder_with(&model, &[("class.csv", &files[0]), ("species.csv", &files[1])]);
    let line = "attack model.onnx --norm linf --eps 0 --report report.json --input";
    folder.expect(0, &format!("{line} class.csv"));
    assert_eq!(folder.report("report.json")["clean_correct"], 1);
    assert!(folder.expect(1, &format!("{line} species.csv"))[1].contains("`species`"));
}

#[test]
fn an_attack_reads_and_writes_sound() {
    let folder = folder_with(&proto("input x ?,2; y = Identity x"), &[]);
    let sound = backdrive::Tensor::new([1, 2], [-0.25, -0.5]).unwrap();
    backdrive::io::write_sound(folder.path("in.wav"), &sound, 22_050).unwrap();
    folder.expect(0, "attack model.onnx --input in.wav --norm linf --eps 0.25 --method fgsm --out out.wav");
    let (found, rate) = backdrive::io::read_sound(folder.path("out.wav")).unwrap();
    assert_eq!((found.data(), rate), (&[-0.5, -0.25][..], 22_050));
}
