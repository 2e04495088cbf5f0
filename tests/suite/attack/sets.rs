//! Whole data sets: slices, checkpoints and memory.

use std::ops::ControlFlow;
use std::path::Path;

use backdrive::Monitor;

use super::*;

const LEN: usize = 24;
const SAMPLES: usize = 150;

/// Two layers of random weights, which leave some samples standing and break others late.
fn network() -> Model {
    let weights = |seed, len| noise(seed, len).iter().map(|x| x - 0.5).collect::<Vec<_>>();
    model(LEN, |x| x.dense(&weights(1, 32 * LEN), &weights(2, 32)).relu().dense(&weights(3, 5 * 32), &[0.0; 5]))
}

fn slice(start: usize, end: usize) -> [(&'static str, Tensor); 1] {
    [("x", Tensor::new([end - start, LEN], &noise(4, SAMPLES * LEN)[start * LEN..end * LEN]).unwrap())]
}

fn attack() -> Attack {
    Attack::new(&network(), Norm::L2, [0.1, 0.25]).method(Method::Apgd).steps(10).restarts(2)
}

#[test]
fn slices_give_the_same_bits_as_the_whole_set() {
    for device in devices() {
        let compile = |attack: Attack, samples| attack.inputs(slice(0, samples)).compile(&device).unwrap();
        let whole = compile(attack(), SAMPLES).run(&slice(0, SAMPLES), None, 0).unwrap();
        let [near, far] = standing(&whole)[..] else { panic!() };
        assert!(SAMPLES > near && near > far && far > 0, "{near} and {far}");
        let (mut attacker, x) = (compile(attack(), 1), &slice(0, SAMPLES)[0].1);
        for (start, end) in [(100, SAMPLES), (0, 1), (1, 1), (1, 100)] {
            let part = attacker.run(&slice(start, end), None, start).unwrap();
            assert_eq!(part.verdicts(), &whole.verdicts()[start..end]);
            assert_eq!(points(&part), &points(&whole)[start * LEN..end * LEN]);
        }
        for (point, x) in points(&whole).chunks(LEN).zip(x.data().chunks(LEN)) {
            let distance = point.iter().zip(x).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt();
            assert!(distance <= 0.250_001 && point.iter().all(|x| (0.0..=1.0).contains(x)), "{distance}");
        }
        let other = compile(attack().seed(1), 1).run(&slice(0, SAMPLES), None, 0).unwrap();
        assert_ne!(points(&other), points(&whole));
    }
}

/// Runs with a checkpoint until `stop` samples are done. Also returns the first progress that was reported.
fn resumable(attack: Attack, path: &Path, stop: usize) -> backdrive::Result<(Attacked, usize)> {
    let (data, mut first) = (slice(0, SAMPLES), usize::MAX);
    let mut monitor = Monitor::new().checkpoint(path).on_progress(|progress| {
        first = first.min(if progress.done > 0 { progress.done } else { first });
        if progress.done >= stop { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    let outcome = attack.inputs(data).run_with(&Device::cpu(), &mut monitor)?;
    drop(monitor);
    Ok((outcome, first))
}

#[test]
fn a_stopped_attack_returns_what_it_has_and_resumes_to_the_same_bits() {
    let folder = tempfile::tempdir().unwrap();
    let (whole, _) = resumable(attack(), &folder.path().join("whole"), usize::MAX).unwrap();
    let path = folder.path().join("stopped");
    let (part, _) = resumable(attack(), &path, 70).unwrap();
    assert!((70..=SAMPLES).contains(&part.verdicts().len()));
    assert_eq!(points(&part).len(), part.verdicts().len() * LEN);
    assert!(points(&part) != points(&whole) && points(&part)[..20 * LEN] == points(&whole)[..20 * LEN]);
    let (resumed, first_progress) = resumable(attack(), &path, usize::MAX).unwrap();
    assert_eq!(resumed, whole);
    assert!(first_progress >= 20, "it began again at {first_progress}");
}

#[test]
fn a_foreign_or_damaged_checkpoint_is_refused_and_left_alone() {
    let folder = tempfile::tempdir().unwrap();
    let [path, points] = ["saved", "saved.points"].map(|name| folder.path().join(name));
    resumable(attack(), &path, usize::MAX).unwrap();
    let refused = |attack: Attack, words: &str| {
        let files = || [&path, &points].map(|path| std::fs::read(path).unwrap());
        let (before, error) = (files(), resumable(attack, &path, usize::MAX).unwrap_err());
        assert!(error.kind() == ErrorKind::Checkpoint && error.to_string().contains(words), "{error}");
        assert_eq!(files(), before);
    };
    refused(attack().seed(1), "another job");
    let mut bytes = std::fs::read(&points).unwrap();
    bytes[100] ^= 1;
    std::fs::write(&points, bytes).unwrap();
    refused(attack(), "damaged");
}

#[test]
fn the_batch_shrinks_to_fit_the_memory() {
    let model = model(20_000, |x| x.dense(&[1.0; 20_000], &[-10_100.0]));
    let data = [("x", Tensor::full([3, 20_000], 0.5).unwrap())];
    let attack = Attack::new(&model, Norm::Linf, [0.004, 0.006]).steps(2).inputs(data.clone());
    for device in devices() {
        // The state of one sample takes about 0.6 MB, and a full batch has 32 or more.
        let compile = |bytes| attack.compile(&device.clone().with_max_memory(bytes));
        let outcome = compile(4 << 20).unwrap().run(&data, None, 0).unwrap();
        assert_eq!(standing(&outcome), [3, 0]);
        assert_eq!(compile(100_000).unwrap_err().kind(), ErrorKind::OutOfMemory);
    }
}
