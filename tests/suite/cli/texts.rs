//! Sets of texts, swapped words and free variables, from the command line.

use backdrive::{Device, Model};

use super::Folder;
use crate::model::transformers::distilbert;

#[test]
fn a_set_of_texts_is_attacked_from_its_files() {
    let (files, _) = distilbert(&[2]);
    let model = Model::load(files.path()).unwrap();
    let lead = |text: &str| {
        let results = model.evaluate().inputs(model.tokenize(text).unwrap().inputs).run(&Device::cpu()).unwrap();
        let logits = results.get("logits").unwrap().data();
        logits[1] - logits[0]
    };
    let words = ["b", "cafe", "cafes", "unknown"];
    let texts = words.iter().flat_map(|a| words.map(|b| format!("{a} {b}")));
    let texts: Vec<_> = texts.flat_map(|text| [format!("<{text}"), format!("{text}>"), text]).collect();
    // With its random weights, the model would give all of them one class.
    let middle = texts.iter().map(|text| lead(text)).sum::<f32>() / texts.len() as f32;
    let class = |text: &str| usize::from(lead(text) > middle);
    let folder = Folder::new();
    let write = |name: &str, text: String| std::fs::write(folder.path(name), text).unwrap();
    write("synonyms.csv", words.map(|word| format!("{word}, {}\r\n", words.join(", "))).concat());
    write("texts.txt", texts.join("\n"));
    write("texts.csv", format!("label,text\n{},b b\n{},cafe\n", 1 - class("b b"), ["<bad>", "<good>"][class("cafe")]));
    let attack = format!("attack {} --swaps 2 --synonyms synonyms.csv", files.path().display());
    let attack = format!("{attack} --set logits=logits-[0,{middle}]");

    folder.expect(0, &format!("{attack} --input texts.txt --report report.json --out page.html"));
    let report = folder.report("report.json");
    let answers = report["texts"].as_array().unwrap();
    assert_eq!(Vec::from_iter(answers.iter().map(|answer| answer["text"].as_str().unwrap())), texts);
    let fooling = answers.iter().filter_map(|answer| answer["text"].as_str().zip(answer["adversarial"].as_str()));
    assert!(fooling.clone().count() > 0 && fooling.clone().all(|(text, other)| class(text) != class(other)));
    let page = std::fs::read_to_string(folder.path("page.html")).unwrap();
    assert!(page.contains("<del>") && page.contains("&lt;good&gt;") && !page.contains("<good>"), "{page}");

    folder.expect(0, &format!("{attack} --input texts.csv --report report.json --out table.csv"));
    let report = folder.report("report.json");
    assert!(report["texts"][0]["swaps"] == 0 && report["texts"][1]["swaps"] != 0, "{report}");

    write("gap.txt", "b\n\ncafe\n".into());
    assert!(folder.expect(0, &format!("{attack} --input gap.txt"))[0].contains("of 2 texts"));
    folder.expect(2, &format!("{attack} --text b --eps 1"));
}

#[test]
fn a_variable_is_fitted_and_given_again() {
    let folder = Folder::new();
    let model = "digits.onnx --input seven.npy --variable shift=1x28x28x1 --set image=clamp(image+shift,0,1)";
    let goal = "--minimize cross_entropy(probabilities,3) --linf shift=0.4 --lr 0.1 --steps 30";
    folder.expect(0, &format!("optimize {model} {goal} --out shift.npz"));
    folder.expect(0, &format!("eval {model} --out before.npy"));
    folder.expect(0, &format!("eval {model} --input shift.npz --out after.npy"));
    assert!(folder.array("before.npy").data()[3] < 0.5 && folder.array("after.npy").data()[3] > 0.9);

    let chain = "eval digits.onnx --input seven.npy --then again=digits.onnx --via 0*resize(image,14)";
    assert!(folder.expect(1, chain)[1].contains("does not fit"));
}
