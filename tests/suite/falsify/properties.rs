//! What VNN-LIB text means, and how faults in it are reported.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn conditions_mean_what_they_say() {
    for (condition, holds) in [
        ("(<= Y_0 Y_1)", true),
        ("(>= Y_0 Y_1)", false),
        ("(<= Y_0 1)", true),
        ("(< Y_0 1)", false),
        ("(> 2 Y_1)", false),
        ("(>= 2.0e0 Y_1)", true),
        ("(not (< Y_0 1))", true),
        ("(not (<= Y_0 1))", false),
        ("(not (= Y_0 1))", false),
        ("(not (and (<= Y_0 1) (<= Y_1 1)))", true),
        ("(not (or (<= Y_0 1) (<= Y_1 1)))", false),
        ("(= (- Y_1 Y_0 1) 0)", true),
        ("(<= (* Y_0 3) (+ Y_1 0.5))", false),
        ("(>= Y_0 (- 1))", true),
        ("(<= 0 Y_1 Y_0)", false),
        ("(or (and (<= Y_0 0)(<= Y_1 2))(and (>= Y_0 1)(or (>= Y_1 3)(>= Y_1 2))))", true),
        ("(or (and (>= X_0 5) (<= Y_0 1)) (<= Y_0 0))", false),
        ("(>= (* -2 X_0) -2)", true),
        ("(<= 1 2)", true),
        ("(<= 2 1)", false),
    ] {
        let text = text(2, 2, &format!("(assert (= X_0 1)) (assert (= X_1 2)) (assert {condition})"));
        assert_eq!(glance(&identity(2), &text, &Device::cpu()).violated, holds, "{condition}");
    }
}

#[test]
fn a_file_may_be_saved_as_editors_and_solvers_save_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("saved.VNNLIB");
    let lines: [&[u8]; 6] = [
        b"\xef\xbb\xbf; caf\xe9 (",
        b"(set-logic QF_LRA)",
        b"(declare-fun X_0 () Real)\t(declare-const Y_0 Real);)",
        b"(assert(<= X_0 +1.))(assert (>= X_0 -.5))",
        b"(assert (<= Y_0 -5E-1))",
        b"(check-sat) ; no line break follows",
    ];
    std::fs::write(&path, lines.join(&b"\r\n"[..])).unwrap();
    let search = Falsify::new(&identity(1), Property::load(&path).unwrap()).run(&Device::cpu());
    assert_eq!(search.unwrap().inputs, [-0.5]);
}

#[test]
fn a_fault_is_reported_with_its_line() {
    for (third_line, words) in [
        ("(assert (<= Y_0 one))", "line 3: expected a finite number or a variable, found `one`"),
        ("(assert (<= Y_0 nan))", "line 3: expected a finite number"),
        ("(assert (<= Y_7 0))", "line 3: expected a variable that has been declared, found `Y_7`"),
        ("(assert (<= Y_0 0)", "line 3: a `(` is never closed"),
        ("(assert (or (<= Y_0 0)", "line 3: a `(` is never closed"),
        ("(assert (<= Y_0 0)))", "line 3: expected `(`, found `)`"),
        ("(assert (xor))", "line 3: expected `and`"),
        ("(assert (<= Y_0))", "line 3: `<=` needs two sides"),
        ("(assert (<= (* Y_0 Y_0) 1))", "line 3: `*` takes a number"),
        ("(assert (<= (* 1e300 (* 1e300 Y_0)) 1))", "line 3: the arithmetic overflows"),
        ("(declare-const speed Real)", "line 3: expected a name like X_0"),
        ("(declare-const X_1 Int)", "line 3: expected `Real`"),
        ("(declare-const X_99999999999 Real)", "X_1 is not"),
        ("(declare-const X_1 Real) (assert (or (<= 0 X_1 1) (>= X_1 2)))", "X_1 has no upper bound"),
        ("\0", "not UTF-8 text"),
    ] {
        let text = format!("{}\r\n; a comment\n{third_line}\n(assert (<= Y_0 1))\n", text(1, 1, &unit_box(1)));
        let error = text.parse::<Property>().unwrap_err().to_string();
        assert!(error.contains(words), "{third_line}: {error}");
    }
    assert!("".parse::<Property>().unwrap_err().to_string().contains("no input"));
}

#[test]
fn nesting_and_size_have_limits() {
    for nested in ["(and ", "(not ", "(<= (- "] {
        let text = text(1, 1, &format!("(assert {}", nested.repeat(100_000).replace("(- (<=", "(- (-")));
        assert_eq!(text.parse::<Property>().unwrap_err().kind(), ErrorKind::Limit, "{nested}");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len((256 << 20) + 1).unwrap();
    assert_eq!(Property::load(file.path()).unwrap_err().kind(), ErrorKind::Limit);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn edited_text_is_read_or_refused_without_a_panic(
        edits in prop::collection::vec((0..200usize, r"[() ;\né-]|X_0|Y_0|and|or|not|<=|=|\*|1e308|assert"), 1..4),
    ) {
        let whole = text(1, 1, "( assert ( or ( and ( <= 0 X_0 1 ) ( >= Y_0 ( - 1 ) ) ) ( = X_0 ( * 2 3 ) ) ) )");
        let mut words: Vec<_> = whole.split(' ').collect();
        for (at, word) in &edits {
            let at = at % words.len();
            words[at] = word;
        }
        match words.join(" ").parse::<Property>() {
            Ok(property) => prop_assert_eq!(property.inputs(), 1),
            Err(error) => prop_assert!(matches!(error.kind(), ErrorKind::Goal | ErrorKind::Unsupported), "{error}"),
        }
    }
}
