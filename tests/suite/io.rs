//! Arrays and pictures in files. `tests/data/pictures` holds one random 8×6 picture, saved by Pillow in several ways,
//! and a larger one as a progressive JPEG.

mod sound;

use std::io::{Cursor, Write};
use std::path::Path;

use backdrive::io::{self, Contents};
use backdrive::{ErrorKind, Result, Tensor};

fn npy(descr: &str, fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if fortran { "True" } else { "False" };
    let header = format!("{{'descr': {descr}, 'fortran_order': {order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

fn npz(entries: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in entries {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn read(bytes: &[u8]) -> Result<Contents> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("given.bin");
    std::fs::write(&path, bytes).unwrap();
    io::read(path)
}

fn refused(bytes: &[u8], kind: ErrorKind, words: &str) {
    let error = read(bytes).unwrap_err();
    let text = error.to_string();
    assert!(error.kind() == kind && text.contains("given.bin") && text.contains(words), "{error:?}");
}

fn tensor(shape: &[usize], data: &[f32]) -> Tensor {
    Tensor::new(shape, data).unwrap()
}

fn assert_close(got: &Tensor, want: &Tensor, tolerance: f32) {
    assert_eq!(got.shape(), want.shape());
    assert!(got.data().iter().zip(want.data()).all(|(a, b)| (a - b).abs() <= tolerance), "{got:?}\n{want:?}");
}

#[test]
fn every_real_type_and_byte_order_is_read() {
    let cases: [(&str, &[u8], f32); 12] = [
        ("|b1", &[1], 1.0),
        ("|i1", &[0xfe], -2.0),
        ("|u1", &[0xfe], 254.0),
        (">i2", &[0xff, 0xfe], -2.0),
        ("<u2", &[1, 2], 513.0),
        ("<i4", &(-7i32).to_le_bytes(), -7.0),
        (">u4", &7u32.to_be_bytes(), 7.0),
        (">i8", &(-9i64).to_be_bytes(), -9.0),
        ("<u8", &9u64.to_le_bytes(), 9.0),
        ("<f2", &[0x00, 0x3e], 1.5),
        (">f4", &0.25f32.to_be_bytes(), 0.25),
        ("<f8", &0.1f64.to_le_bytes(), 0.1),
    ];
    for (descr, bytes, value) in cases {
        let want = if descr == "<f8" { Tensor::from_f64([], [0.1]).unwrap() } else { value.into() };
        assert_eq!(read(&npy(&format!("'{descr}'"), false, "()", bytes)).unwrap(), Contents::Array(want));
    }
}

#[test]
fn fortran_order_is_undone() {
    let file = npy("'|u1'", true, "(2, 3, 2)", &[0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11]);
    let counting: Vec<f32> = (0..12u8).map(f32::from).collect();
    assert_eq!(read(&file).unwrap(), Contents::Array(tensor(&[2, 3, 2], &counting)));
    assert_eq!(read(&npy("'<f4'", true, "(2, 0)", &[])).unwrap(), Contents::Array(tensor(&[2, 0], &[])));
}

#[test]
fn compressed_archives_keep_names_and_order() {
    let (one, two) = (npy("'|u1'", false, "()", &[1]), npy("'|u1'", false, "()", &[2]));
    assert_eq!(read(&npz(&[("arr_0.npy", &one)])).unwrap(), Contents::Array(1.0.into()));
    let file = npz(&[("z.npy", &one), ("__MACOSX/._z.npy", b"x"), ("a/b:0.npy", &two)]);
    assert_eq!(read(&file).unwrap(), Contents::Arrays(vec![("z".into(), 1.0.into()), ("a/b:0".into(), 2.0.into())]));
}

#[test]
fn damaged_and_foreign_arrays_are_refused() {
    refused(b"", ErrorKind::File, "empty");
    refused(b"1,2,3\n", ErrorKind::File, "neither an array nor a picture");
    refused(&npy("'<f4'", false, "(100000000000, 4)", &[]), ErrorKind::File, "cut short");
    refused(&npy("'<f4'", false, "(4294967296, 4294967296)", &[]), ErrorKind::Limit, "too large");
    refused(&npy("'|u1'", false, "(1,)", &[1, 2]), ErrorKind::File, "more data follows");
    refused(&npy("'|O'", false, "(1,)", &[0; 8]), ErrorKind::File, "pickled");
    refused(&npy("'<c8'", false, "(1,)", &[0; 8]), ErrorKind::File, "c8");
    refused(&npy(&"[".repeat(4000), false, "()", &[]), ErrorKind::File, "records");
    refused(b"\x93NUMPY\x02\x00\xff\xff\xff\xff", ErrorKind::Limit, "header");
    refused(&npz(&[]), ErrorKind::File, "no arrays");
    refused(&npz(&[("model/data.pkl", b"x")]), ErrorKind::File, "data.pkl");
}

#[test]
fn a_file_that_is_cut_or_changed_never_gives_other_values() {
    let whole = npz(&[("x.npy", &npy("'|u1'", false, "(3,)", &[1, 2, 3]))]);
    for at in 0..whole.len() {
        assert!(read(&whole[..at]).is_err(), "cut at {at}");
        let mut changed = whole.clone();
        changed[at] ^= 0x10;
        if let Ok(Contents::Arrays(arrays)) = read(&changed) {
            assert_eq!(arrays[0].1.data(), [1.0, 2.0, 3.0], "byte {at}");
        }
    }
}

#[test]
fn an_archive_that_expands_too_far_is_refused_from_its_headers() {
    let mut file = npz(&[("x.npy", &npy("'|u1'", false, "(2000000000,)", &[]))]);
    let directory = file.windows(4).position(|bytes| bytes == b"PK\x01\x02").unwrap();
    for size in [22, directory + 24] {
        file[size..size + 4].copy_from_slice(&2_000_001_000u32.to_le_bytes());
    }
    refused(&file, ErrorKind::Limit, "expands");
}

fn fixture(name: &str) -> Tensor {
    let path = Path::new("tests/data/pictures").join(name);
    io::fit_picture(&io::read_picture(path).unwrap(), [6, 8, 3]).unwrap()
}

#[test]
fn a_picture_is_the_same_however_it_was_saved() {
    let rgb = fixture("rgb.png");
    for (name, tolerance) in [("ALPHA.PNG", 0.0), ("turned.jpg", 0.03), ("cmyk.jpg", 0.03), ("palette.png", 0.0)] {
        assert_close(&fixture(name), &rgb, tolerance);
    }
    assert_close(&fixture("palette.tiff"), &rgb, 0.0);
    let grey = io::fit_picture(&io::fit_picture(&rgb, [6, 8, 1]).unwrap(), [6, 8, 3]).unwrap();
    assert_close(&fixture("grey.png"), &grey, 0.51 / 255.0);
    assert_close(&fixture("deep.png"), &fixture("grey.png"), 1e-7);
}

fn saved(extension: &str) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("picture").with_extension(extension);
    let noise: Vec<_> = (0..40 * 48 * 3u32).map(|i| (i * i % 251) as f32 / 251.0).collect();
    io::write_picture(&path, &tensor(&[40, 48, 3], &noise)).unwrap();
    std::fs::read(path).unwrap()
}

#[test]
fn a_picture_that_is_cut_short_is_refused() {
    let mut files = Vec::from(["jpg", "png", "webp", "bmp", "tiff", "gif"].map(|format| (format, saved(format))));
    files.push(("progressive", include_bytes!("../data/pictures/progressive.jpg").into()));
    files.push(("cmyk", include_bytes!("../data/pictures/cmyk.jpg").into()));
    for (format, bytes) in files {
        let whole = read(&bytes).unwrap();
        for len in (1..bytes.len()).rev().step_by(7) {
            // A cut that takes only a trailer loses no pixel.
            match read(&bytes[..len]) {
                Ok(picture) => assert!(picture == whole, "{format}: {len} of {} bytes were read", bytes.len()),
                Err(error) => assert_eq!(error.kind(), ErrorKind::File, "{format}: {error}"),
            }
        }
    }
}

#[test]
fn a_whole_jpeg_with_stray_bytes_is_read() {
    let bytes = saved("jpg");
    let whole = read(&bytes).unwrap();
    let tables = bytes.windows(2).position(|marker| marker == [0xff, 0xdb]).unwrap();
    for place in [tables, bytes.len() - 2, bytes.len()] {
        let strayed = [&bytes[..place], b"stray bytes", &bytes[place..]].concat();
        assert!(read(&strayed).unwrap() == whole, "at {place}");
    }
}

#[test]
fn a_picture_past_the_limit_is_refused_from_its_header() {
    let mut bmp = Cursor::new(Vec::new());
    image::RgbImage::new(1, 1).write_to(&mut bmp, image::ImageFormat::Bmp).unwrap();
    let mut bmp = bmp.into_inner();
    bmp[18..26].copy_from_slice(&[30_000u32.to_le_bytes(); 2].concat());
    refused(&bmp, ErrorKind::Limit, "30000×30000");
}

#[test]
fn shrinking_averages_and_enlarging_interpolates() {
    let stripes: Vec<f32> = (0..96u8).map(|x| f32::from(x % 2)).collect();
    let small = io::fit_picture(&tensor(&[1, 96, 1], &stripes), [1, 8, 1]).unwrap();
    assert_close(&small, &Tensor::full([1, 8, 1], 0.5).unwrap(), 0.03);
    let ramp: Vec<f32> = (0..8u8).map(|y| f32::from(y) / 8.0).collect();
    let large = io::fit_picture(&tensor(&[8, 1, 1], &ramp), [16, 1, 1]).unwrap();
    assert_close(&tensor(&[2], &large.data()[7..9]), &tensor(&[2], &[3.25 / 8.0, 3.75 / 8.0]), 1e-6);
}

#[test]
fn a_heat_map_spans_infernos_colours_over_a_grey_photo() {
    let heat = tensor(&[1, 3, 2], &[1.0, 1.0, -9.0, 3.0, 5.0, -3.0]);
    let painted = io::heat_map(&tensor(&[1, 3, 1], &[10.0, 10.0, 30.0]), &heat).unwrap();
    // Inferno runs from #000004 to #fcffa4, and makes up 0.6 of a pixel.
    let want = [0.0, 0.0, 0.009, 0.593, 0.6, 0.386, 0.4, 0.4, 0.409];
    assert_close(&painted, &tensor(&[1, 3, 3], &want), 0.005);
}

#[test]
fn what_is_written_is_read_back() {
    let folder = tempfile::tempdir().unwrap();
    let names = ["/3/Tanh_output_0", "../up", "é:0", "x.npy", "a\\b"];
    let shapes: [&[usize]; 5] = [&[], &[3], &[2, 0], &[2, 1, 2], &[1]];
    let arrays: Vec<_> = (0..5).map(|i| (names[i].to_owned(), Tensor::full(shapes[i], i as f32).unwrap())).collect();
    io::write_arrays(folder.path().join("all.NPZ"), &arrays).unwrap();
    assert_eq!(io::read(folder.path().join("all.NPZ")).unwrap(), Contents::Arrays(arrays.clone()));
    io::write_arrays(folder.path().join("one.npy"), &arrays[3..4]).unwrap();
    assert_eq!(io::read(folder.path().join("one.npy")).unwrap(), Contents::Array(arrays[3].1.clone()));

    for extension in ["png", "JPG", "webp", "bmp", "tiff", "gif"] {
        for channels in 1..=4 {
            let path = folder.path().join(format!("picture.{extension}"));
            let picture = io::fit_picture(&Tensor::full([2, 3, 1], 0.4).unwrap(), [2, 3, channels]).unwrap();
            io::write_picture(&path, &picture).unwrap();
            assert_close(&io::fit_picture(&io::read_picture(path).unwrap(), [2, 3, channels]).unwrap(), &picture, 0.01);
        }
    }
}

#[test]
fn a_failed_write_leaves_the_old_file_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out.npz");
    std::fs::write(&path, "old").unwrap();
    io::check_output(&path).unwrap();
    io::write_arrays(&path, &[("x", Tensor::from(1.0)), ("x", Tensor::from(2.0))]).unwrap_err();
    assert_eq!(std::fs::read(&path).unwrap(), b"old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[test]
fn unwritable_outputs_are_found() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::create_dir(folder.path().join("folder.npz")).unwrap();
    let long = format!("{}.npz", "n".repeat(300));
    for (name, words) in [("no/x.npz", "not exist"), ("folder.npz", "a folder"), ("x.xyz", ".npz"), (&long, "written")]
    {
        let error = io::check_output(folder.path().join(name)).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[cfg(unix)]
#[test]
fn files_get_ordinary_permissions_and_links_are_followed() {
    use std::os::unix::fs::PermissionsExt;

    let folder = tempfile::tempdir().unwrap();
    let [plain, written, link] = ["plain", "written.npy", "link.npy"].map(|name| folder.path().join(name));
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    std::fs::write(&plain, "").unwrap();
    io::write_arrays(&written, &[("x", Tensor::from(1.0))]).unwrap();
    assert_eq!(mode(&written), mode(&plain));

    std::fs::set_permissions(&written, PermissionsExt::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&written, &link).unwrap();
    io::write_arrays(&link, &[("x", Tensor::from(2.0))]).unwrap();
    assert_eq!((io::read(&written).unwrap(), mode(&written)), (Contents::Array(2.0.into()), 0o640));
}
