//! Any bytes as a WAV file.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    std::fs::write("sound.wav", bytes).unwrap();
    let _ = backdrive::io::read_sound("sound.wav");
});
