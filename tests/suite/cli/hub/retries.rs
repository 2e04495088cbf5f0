//! A hub that fails for a while, and downloads that break off.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::mock::{Pace, Response, WEIGHTS, healthy};
use super::{FIRST, User};

impl User {
    /// Lets `answer` bring the weights. It gets the number of the download, its first byte and the whole response.
    fn serve_weights(&self, answer: fn(usize, usize, Response) -> Response) {
        let count = AtomicUsize::new(0);
        self.hub.answer(move |request| match healthy(request, FIRST) {
            whole if request.is_for_the_weights() => {
                answer(count.fetch_add(1, Ordering::Relaxed), request.start, whole)
            }
            other => other,
        });
    }

    /// The first byte of each download.
    fn starts(&self) -> Vec<usize> {
        self.hub.requests().iter().filter(|request| request.is_for_the_weights()).map(|request| request.start).collect()
    }

    #[track_caller]
    fn assert_loads_the_weights(&self) {
        self.load(0);
        assert!(fs::read(self.weights()).unwrap() == WEIGHTS);
        assert!(!self.cached("blobs/a-model.safetensors.incomplete").exists());
    }
}

fn halved(response: Response) -> Response {
    Response { pace: Pace::HalfThenClose, ..response }
}

#[test]
fn a_download_goes_on_where_it_broke_off_for_as_long_as_it_gains() {
    let user = User::new();
    user.serve_weights(|turn, start, whole| if turn < 7 { halved(whole.from(start)) } else { whole.from(start) });
    user.assert_loads_the_weights();
    let halfway = |&start: &usize| Some(start + (WEIGHTS.len() - start) / 2);
    assert_eq!(user.starts(), std::iter::successors(Some(0), halfway).take(8).collect::<Vec<_>>());
}

#[test]
fn a_server_that_ignores_or_mistakes_the_range_spoils_nothing() {
    let user = User::new();
    user.serve_weights(|turn, _, whole| match turn {
        0 | 2 => halved(whole),
        1 => whole.from(1),
        _ => whole,
    });
    user.assert_loads_the_weights();
    assert_eq!(user.starts(), [0, WEIGHTS.len() / 2, 0, WEIGHTS.len() / 2]);
}

#[test]
fn a_later_run_goes_on_from_the_part_that_an_earlier_one_left() {
    let user = User::new();
    user.serve_weights(|turn, _, whole| if turn == 0 { halved(whole) } else { Response::page(503) });
    assert!(user.load(1).contains("503"));
    assert_eq!(user.downloads(), 6);
    assert!(user.weights().symlink_metadata().is_err());
    user.serve_weights(|_, start, whole| whole.from(start));
    user.assert_loads_the_weights();
    assert_eq!(user.starts().last(), Some(&(WEIGHTS.len() / 2)));
}

#[test]
fn a_busy_hub_is_asked_again_unless_the_cache_serves() {
    let user = User::new();
    let count = AtomicUsize::new(0);
    user.hub.answer(move |request| match count.fetch_add(1, Ordering::Relaxed) {
        0 => Response { pace: Pace::CloseAtOnce, ..Response::page(200) },
        1 => Response::page(429),
        2 => Response::page(502),
        _ => healthy(request, FIRST),
    });
    user.assert_loads_the_weights();

    let asked = user.hub.requests().len();
    user.hub.answer(|_| Response::page(503));
    assert!(user.load(0).contains("cached copy"));
    assert_eq!(user.hub.requests().len(), asked + 1);
}
