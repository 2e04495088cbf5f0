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
