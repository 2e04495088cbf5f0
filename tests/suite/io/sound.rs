//! WAV files, put together byte by byte as the format's description has them.

use backdrive::{Result, Tensor, io};

use super::tensor;

const INTEGERS: u16 = 1;
const FLOATS: u16 = 3;

fn chunk(name: &[u8; 4], content: &[u8]) -> Vec<u8> {
    [name, &(content.len() as u32).to_le_bytes(), content].concat()
}

/// The format of 8,000 frames a second, whose samples are words of `bytes` that claim to hold `bits`.
fn format(encoding: u16, channels: u16, bytes: u16, bits: u16) -> Vec<u8> {
    let frame = channels * bytes;
    let [rate, speed] = [8000, 8000 * u32::from(frame)].map(u32::to_le_bytes);
    [&encoding.to_le_bytes()[..], &channels.to_le_bytes(), &rate, &speed, &frame.to_le_bytes(), &bits.to_le_bytes()]
        .concat()
}

fn extensible(encoding: u16, bytes: u16, valid_bits: u8) -> Vec<u8> {
    let guid_end = b"\0\0\0\0\x10\0\x80\0\0\xAA\0\x38\x9B\x71";
    [&format(0xFFFE, 1, bytes, 8 * bytes)[..], &[22, 0, valid_bits, 0, 4, 0, 0, 0], &encoding.to_le_bytes(), guid_end]
        .concat()
}

fn wav(format: &[u8], between: &[u8], data: &[u8]) -> Vec<u8> {
    chunk(b"RIFF", &[b"WAVE", &chunk(b"fmt ", format)[..], between, &chunk(b"data", data)].concat())
}

fn read(bytes: &[u8]) -> Result<(Tensor, u32)> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    io::read_sound(&file)
}

#[test]
fn every_width_of_sample_lies_between_minus_one_and_one() {
    let floats = [(-1f32).to_le_bytes(), 0.25f32.to_le_bytes()].concat();
    let doubles = [(-1f64).to_le_bytes(), 0.25f64.to_le_bytes()].concat();
    let cases: [(Vec<u8>, &[u8]); 8] = [
        (format(INTEGERS, 1, 1, 8), &[0, 160]),
        (format(INTEGERS, 1, 2, 12), &[0, 128, 0, 32]),
        (format(INTEGERS, 1, 3, 24), &[0, 0, 128, 0, 0, 32]),
        (format(INTEGERS, 1, 4, 32), &[0, 0, 0, 128, 0, 0, 0, 32]),
        (extensible(INTEGERS, 4, 24), &[0, 0, 0, 128, 0, 0, 0, 32]),
        (format(FLOATS, 1, 4, 32), &floats),
        (format(FLOATS, 1, 8, 64), &doubles),
        (extensible(FLOATS, 8, 64), &doubles),
    ];
    for (format, data) in cases {
        assert_eq!(read(&wav(&format, &[], data)).unwrap(), (tensor(&[1, 2], &[-1.0, 0.25]), 8000), "{format:?}");
    }
}

#[test]
fn odd_chunks_and_unknown_lengths_are_passed() {
    let stereo = format(INTEGERS, 2, 1, 8);
    let data = [0, 128, 192, 160];
    let unpadded = chunk(b"LIST", b"INFOx");
    let mut piped = wav(&stereo, &[], &data);
    piped[40..44].fill(255);
    for file in [wav(&stereo, &[&unpadded[..], &[0]].concat(), &data), wav(&stereo, &unpadded, &data), piped] {
        assert_eq!(read(&file).unwrap().0, tensor(&[2, 2], &[-1.0, 0.5, 0.0, 0.25]));
    }
}

#[test]
fn what_would_be_noise_is_refused() {
    let mu_law = 7;
    for format in
        [format(mu_law, 1, 1, 8), extensible(mu_law, 1, 8), format(INTEGERS, 1, 4, 24), format(INTEGERS, 0, 2, 16)]
    {
        assert!(read(&wav(&format, &[], &[1; 8])).is_err(), "{format:?}");
    }
    let whole = wav(&extensible(INTEGERS, 2, 16), &[], &[1; 8]);
    assert!((0..whole.len()).all(|len| read(&whole[..len]).is_err()));
}
