//! Any text as a VNN-LIB property, which is then searched for a moment.
#![no_main]

use std::time::Duration;

use backdrive::falsify::{Falsify, Property};
use backdrive::{Device, ModelBuilder};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(property) = text.parse::<Property>() else { return };
    let (inputs, outputs) = (property.inputs(), property.outputs());
    if inputs <= 8 && outputs <= 8 {
        let net = ModelBuilder::new("sums");
        net.input("x", [inputs]).dense(&vec![0.5; inputs * outputs], &vec![0.0; outputs]).output("y");
        let device = Device::cpu().with_max_memory(1 << 26);
        let search = |model| Falsify::new(&model, property).timeout(Duration::from_millis(1)).run(&device);
        let _ = net.build().and_then(search);
    }
});
