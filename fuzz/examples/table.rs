//! Any bytes as a CSV file or a workbook, in each role that a table has.
#![no_main]

use backdrive::data::{DataSet, Sources};
use backdrive::design::Design;
use backdrive::swaps::Synonyms;
use backdrive::{Device, Model, ModelBuilder, Monitor, Result, Table};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let path = if bytes.starts_with(b"PK") { "table.xlsx" } else { "table.csv" };
    std::fs::write(path, bytes).unwrap();
    let net = ModelBuilder::new("tiny");
    net.input("x", [2]).dense(&[1.0, 2.0, 3.0, -1.0], &[0.0; 2]).output("y");
    let model = net.build().unwrap();

    let _ = as_samples(&model, path);
    let _ = as_variables(&model, path);
    let _ = Synonyms::read(path);
});

fn as_samples(model: &Model, path: &str) -> Result<()> {
    let mut monitor = Monitor::new();
    let mut set = DataSet::open(model, &Sources::new().file(path), &mut monitor)?;
    set.inputs(&mut monitor)?;
    set.labelled_by(path, &mut monitor)?.class_numbers(&mut monitor).map(drop)
}

/// The goal names no tensor, so the job ends once the variables have been read. A search would take all the time.
fn as_variables(model: &Model, path: &str) -> Result<()> {
    let table = Table::read(path)?;
    Design::from_table(model, table.clone()).near(table).subject_to("unknown > 0").run(&Device::cpu()).map(drop)
}
