//! `hf:` models, from a mock hub on the loopback interface.

mod mock;
mod partial;
mod retries;

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::Duration;

use super::Folder;
use mock::{CONFIG, Pace, Request, Response, Server, WEIGHTS, healthy};

const FIRST: &str = "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa";
const SECOND: &str = "bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb";

/// Someone with an empty cache, who loads `hf:me/tiny` from a hub that starts out healthy.
struct User {
    folder: Folder,
    hub: Server,
    variables: Vec<(&'static str, &'static str)>,
}

impl User {
    fn new() -> Self {
        // The time-outs are "never", so that a busy machine fails no test.
        let variables = vec![("HF_HUB_ETAG_TIMEOUT", "1500000000"), ("HF_HUB_DOWNLOAD_TIMEOUT", "1500000000")];
        Self { folder: Folder::new(), hub: Server::new(|request| healthy(request, FIRST)), variables }
    }

    fn command(&self, revision: &str) -> Command {
        let mut command = self.folder.command(&format!("inspect hf:me/tiny@{revision} --device cpu"));
        for (name, _) in std::env::vars_os() {
            let upper = name.to_string_lossy().to_uppercase();
            if ["HF_", "HUGGING", "TRANSFORMERS", "_PROXY"].iter().any(|part| upper.contains(part)) {
                command.env_remove(name);
            }
        }
        command.env("HF_HOME", self.folder.path("hf")).env("HF_ENDPOINT", self.hub.url());
        command.envs(self.variables.iter().copied()).stdout(Stdio::null());
        command
    }

    /// Standard error of a load that must end with `status`.
    #[track_caller]
    fn load(&self, status: i32) -> String {
        let output = self.command("main").output().unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{said}");
        said
    }

    fn cached(&self, path: &str) -> PathBuf {
        self.folder.path("hf/hub/models--me--tiny").join(path)
    }

    fn weights(&self) -> PathBuf {
        self.cached(&format!("snapshots/{FIRST}/model.safetensors"))
    }

    fn downloads(&self) -> usize {
        self.hub.requests().iter().filter(|request| request.is_for_the_weights()).count()
    }

    /// Lets `fault` change the response that should bring the weights of `commit`.
    fn spoil_download(&self, commit: &'static str, fault: fn(Response) -> Response) {
        self.hub.answer(move |request| {
            let response = healthy(request, commit);
            if request.is_for_the_weights() { fault(response) } else { response }
        });
    }
}

#[test]
fn the_cache_has_pythons_layout_and_is_used_again() {
    let user = User::new();
    assert_eq!(user.load(0), "");
    assert_eq!(fs::read_to_string(user.cached("refs/main")).unwrap(), FIRST);
    assert_eq!(fs::read(user.cached(&format!("snapshots/{FIRST}/config.json"))).unwrap(), CONFIG);
    assert!(fs::read(user.weights()).unwrap() == WEIGHTS);
    #[cfg(unix)]
    assert_eq!(user.weights().read_link().unwrap(), PathBuf::from("../../blobs/a-model.safetensors"));
    user.load(0);
    assert_eq!(user.downloads(), 1);
}

#[test]
fn nothing_but_the_whole_file_is_stored() {
    type Fault = fn(Response) -> Response;
    let faults: [(Fault, &str); 4] = [
        (|_| Response::page(403), "403"),
        (|_| Response::page(503), "503"),
        (|_| Response::page(200), "bytes instead of"),
        (|whole| Response { body: WEIGHTS.repeat(2), ..whole }, "bytes instead of"),
    ];
    let user = User::new();
    for (fault, cause) in faults {
        user.spoil_download(FIRST, fault);
        let said = user.load(1);
        assert!(said.contains("model.safetensors") && said.contains(cause), "{said}");
        assert!(user.weights().symlink_metadata().is_err());
        assert!(fs::read_dir(user.cached("blobs")).unwrap().all(|blob| blob.unwrap().file_name() == "a-config.json"));
    }
    user.spoil_download(FIRST, |whole| whole);
    user.load(0);
}

#[test]
fn an_error_page_in_the_cache_is_replaced() {
    let user = User::new();
    user.load(0);
    fs::write(user.weights(), "<html>Try again later</html>").unwrap();
    user.load(0);
    assert!(fs::read(user.weights()).unwrap() == WEIGHTS);
}

#[test]
fn the_cache_serves_when_the_hub_does_not() {
    let mut user = User::new();
    user.load(0);
    for status in [429, 500, 503] {
        user.hub.answer(move |_| Response::page(status));
        let said = user.load(0);
        assert!(said.contains("cached copy") && said.contains(&status.to_string()), "{said}");
    }
    user.hub.answer(|_| Response::page(404));
    assert!(user.load(1).contains("404"));
    user.hub.answer(|_| Response { pace: Pace::CloseAtOnce, ..Response::page(200) });
    assert!(user.load(0).contains("cannot be reached"));
    user.variables.push(("HF_HUB_ETAG_TIMEOUT", "1"));
    user.hub.answer(|_| Response { pace: Pace::Silent, ..Response::page(200) });
    assert!(user.load(0).contains("timeout"));
}

#[test]
fn a_failed_update_leaves_the_earlier_commit_in_use() {
    let user = User::new();
    user.load(0);
    user.spoil_download(SECOND, |_| Response::page(500));
    assert!(user.load(0).contains("cached copy"));
    assert_eq!(fs::read_to_string(user.cached("refs/main")).unwrap(), FIRST);
    user.spoil_download(SECOND, |whole| whole);
    assert_eq!(user.load(0), "");
    assert_eq!(fs::read_to_string(user.cached("refs/main")).unwrap(), SECOND);
}

#[test]
fn offline_mode_and_a_cached_commit_ask_nothing() {
    let mut user = User::new();
    user.variables.push(("HF_HUB_OFFLINE", "1"));
    assert!(user.load(1).contains("HF_HUB_OFFLINE"));
    assert!(user.hub.requests().is_empty());
    user.variables.pop();
    user.load(0);
    let asked = user.hub.requests().len();
    assert!(user.command(FIRST).status().unwrap().success());
    user.variables.push(("HF_HUB_OFFLINE", "1"));
    user.load(0);
    assert_eq!(user.hub.requests().len(), asked);
}

#[test]
fn a_stalled_download_is_taken_up_again_and_a_long_one_is_left_alone() {
    let mut user = User::new();
    user.variables.push(("HF_HUB_DOWNLOAD_TIMEOUT", "3"));
    user.hub.answer(|request| match healthy(request, FIRST) {
        whole if !request.is_for_the_weights() => whole,
        whole if request.start == 0 => Response { pace: Pace::HalfThenSilent, ..whole },
        whole => Response { pace: Pace::Over(Duration::from_secs(4)), ..whole.from(request.start) },
    });
    user.load(0);
    assert_eq!(user.downloads(), 2);
}

#[test]
fn another_process_that_holds_the_lock_does_the_download() {
    let user = User::new();
    let locks = user.folder.path("hf/hub/.locks/models--me--tiny");
    fs::create_dir_all(&locks).unwrap();
    let lock = File::create(locks.join("a-model.safetensors.lock")).unwrap();
    lock.lock().unwrap();
    let mut waiting = user.command("main").spawn().unwrap();
    while !user.hub.requests().iter().any(|request| request.path.ends_with("model.safetensors")) {
        assert!(waiting.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    // Time for a client that ignored the lock to show it.
    std::thread::sleep(Duration::from_millis(500));
    fs::write(user.cached("blobs/a-model.safetensors"), WEIGHTS).unwrap();
    lock.unlock().unwrap();
    assert!(waiting.wait().unwrap().success());
    assert_eq!(user.downloads(), 0);
}

#[test]
fn redirects_are_followed_and_the_token_stays_with_the_hub() {
    let mut user = User::new();
    let store = Server::new(|_| Response::file(WEIGHTS).with("ETag", "\"the-stores-own\""));
    let stored = format!("{}/signed/model.safetensors", store.url());
    // As the real hub answers for a repository that was renamed, a small file and a large one.
    user.hub.answer(move |request: &Request| {
        let described = |status, location: &str, etag: &str| {
            Response::page(status).with("Location", location).with("X-Repo-Commit", FIRST).with("X-Linked-Etag", etag)
        };
        match request.path.as_str() {
            "/me/new/resolve/main/config.json" => described(307, "/api/config.json", "W/\"small\""),
            "/api/config.json" => Response::file(CONFIG),
            "/me/new/resolve/main/model.safetensors" => {
                described(302, &stored, "\"large\"").with("X-Linked-Size", WEIGHTS.len())
            }
            new if new.starts_with("/me/new/") => Response::page(404).with("X-Repo-Commit", FIRST),
            old => Response::page(307).with("Location", old.replace("tiny", "new")),
        }
    });
    let all_carry = |requests: Vec<Request>, token: Option<&str>| {
        !requests.is_empty() && requests.iter().all(|request| request.authorization.as_deref() == token)
    };

    fs::create_dir(user.folder.path("hf")).unwrap();
    fs::write(user.folder.path("hf/token"), "from-file\n").unwrap();
    user.load(0);
    assert!(all_carry(user.hub.requests(), Some("Bearer from-file")));
    assert!(all_carry(store.requests(), None));
    #[cfg(unix)]
    assert!(user.cached("blobs/small").exists() && user.cached("blobs/large").exists());

    let asked = user.hub.requests().len();
    user.variables.push(("HF_TOKEN", "from-variable"));
    user.load(0);
    assert!(all_carry(user.hub.requests().split_off(asked), Some("Bearer from-variable")));
}

#[test]
fn names_from_the_server_do_not_lead_out_of_the_cache() {
    let user = User::new();
    for (commit, etag) in [("../../../out", "fine"), (FIRST, "../../../out")] {
        user.hub.answer(move |_| Response::file(CONFIG).with("X-Repo-Commit", commit).with("ETag", etag));
        assert!(user.load(1).contains("not a hub's"));
        assert!(!user.folder.path("hf").exists());
    }
}
