//! Sizes submits, on a device whose speed is not known in advance. Windows resets a GPU after two seconds on one.

use std::time::Duration;

/// Seconds that a submit aims at.
const AIM: f64 = 0.2;

/// Work in the first submit, which the slowest integrated GPUs end within the aim.
const FIRST_BUDGET: f64 = 5e9;

/// What a launch counts for.
const LAUNCH_WORK: f64 = 2e7;

/// What a second of a band counts for. A band is no quicker on a large GPU than on a small one.
const WORK_A_SECOND: f64 = 1e11;

/// Launches in one submit, which bounds the memory of its commands.
const MOST_LAUNCHES: usize = 4096;

/// The most that one timing may raise the budget by, since some kernels run faster than their work suggests.
const GROWTH: f64 = 16.0;

/// A step of up to this many budgets stays in one submit.
const LONGEST_STEP: f64 = 2.5;

/// A wait that is shorter than this may have found the work long finished.
const BLOCKED: Duration = Duration::from_millis(1);

/// An amount of the device's time.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Load {
    /// Operations, with ten for each byte moved.
    pub work: f64,
    launches: usize,
}

impl Load {
    pub fn new(flops: u64, bytes: u64, launches: usize) -> Self {
        Self { work: (flops + 10 * bytes) as f64 + LAUNCH_WORK * launches as f64, launches }
    }

    /// With the work that stands for this many seconds of waiting at barriers.
    pub fn waiting(self, seconds: f64) -> Self {
        Self { work: self.work + seconds * WORK_A_SECOND, ..self }
    }

    /// The load of one launch that takes this many steps.
    pub fn repeated(self, steps: usize) -> Self {
        let launching = LAUNCH_WORK * self.launches as f64;
        Self { work: launching + (self.work - launching) * steps as f64, ..self }
    }

    pub fn times(self, count: usize) -> Self {
        Self { work: self.work * count as f64, launches: self.launches * count }
    }

    pub fn plus(self, other: Self) -> Self {
        Self { work: self.work + other.work, launches: self.launches + other.launches }
    }
}

pub(super) struct Pace {
    /// The work that goes into one submit.
    budget: f64,
}

impl Pace {
    pub fn new() -> Self {
        Self { budget: FIRST_BUDGET }
    }

    /// Whether a submit that holds `load` should end.
    pub fn is_full(&self, load: Load) -> bool {
        load.work >= self.budget || load.launches >= MOST_LAUNCHES
    }

    /// Whether a submit may end in the middle of a step that is this large.
    pub fn cuts(&self, step: Load) -> bool {
        step.work > LONGEST_STEP * self.budget
    }

    /// Learns from a submit that was seen to end `took` after it could start, at the end of a wait of `waited`.
    pub fn learn(&mut self, load: Load, took: Duration, waited: Duration) {
        let fitting = (load.work * AIM / took.as_secs_f64()).min(GROWTH * load.work);
        let too_slow = waited > BLOCKED && took.as_secs_f64() > AIM;
        self.budget = if too_slow { fitting } else { fitting.max(self.budget) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of each submit of 20 steps of VGG19's size, on a device that does `speed` work in a second.
    fn submits(speed: f64) -> Vec<f64> {
        let kernel = Load::new(4_000_000_000, 0, 1);
        let step = Load::new(100 * 4_000_000_000, 0, 100);
        let (mut pace, mut load, mut seconds) = (Pace::new(), Load::default(), Vec::new());
        for done in 1..=2000 {
            load = load.plus(kernel);
            if (done % 100 == 0 || pace.cuts(step)) && pace.is_full(load) {
                let took = Duration::from_secs_f64(load.work / speed);
                seconds.push(took.as_secs_f64());
                pace.learn(std::mem::take(&mut load), took, took);
            }
        }
        seconds
    }

    #[test]
    fn no_submit_nears_the_watchdog_and_a_fast_device_gets_few() {
        for speed in [2e10, 2e11, 1e12, 2e13] {
            assert!(submits(speed).iter().all(|&seconds| seconds < 1.0), "at {speed:e}");
        }
        assert!(submits(2e13).len() <= 6);
    }

    #[test]
    fn an_idle_host_does_not_shrink_the_submits() {
        let (mut pace, load) = (Pace::new(), Load::new(1_000_000_000, 0, 1));
        pace.learn(load, Duration::from_secs(60), Duration::ZERO);
        assert!(!pace.is_full(load));
    }
}
