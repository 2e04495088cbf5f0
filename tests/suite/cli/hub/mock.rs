//! A small HTTP server that answers as a test tells it to.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub const CONFIG: &[u8] = include_bytes!("../../../data/timm/resnet/config.json");
pub const WEIGHTS: &[u8] = include_bytes!("../../../data/timm/resnet/model.safetensors");

#[derive(Clone)]
pub struct Request {
    pub method: String,
    pub path: String,
    pub authorization: Option<String>,
    /// The first byte that is asked for.
    pub start: usize,
}

impl Request {
    pub fn is_for_the_weights(&self) -> bool {
        self.method == "GET" && self.path.ends_with("model.safetensors")
    }
}

/// How a response is sent.
pub enum Pace {
    AtOnce,
    /// In many pieces, which together take this long.
    Over(Duration),
    HalfThenClose,
    HalfThenSilent,
    CloseAtOnce,
    Silent,
}

pub struct Response {
    pub status: u16,
    pub headers: String,
    pub body: Vec<u8>,
    pub pace: Pace,
}

impl Response {
    pub fn file(body: &[u8]) -> Self {
        Self { status: 200, headers: String::new(), body: body.into(), pace: Pace::AtOnce }
    }

    pub fn page(status: u16) -> Self {
        // No test need wait between its retries.
        Self { status, ..Self::file(b"<html>Try again later</html>") }.with("Retry-After", 0)
    }

    /// The part of the body from `start` on.
    pub fn from(self, start: usize) -> Self {
        let len = self.body.len();
        let range = format!("bytes {start}-{}/{len}", len - 1);
        Self { status: 206, body: self.body[start..].into(), ..self }.with("Content-Range", range)
    }

    pub fn with(self, header: &str, value: impl std::fmt::Display) -> Self {
        Self { headers: format!("{}{header}: {value}\r\n", self.headers), ..self }
    }
}

/// The answer of a hub that holds a timm model at `commit`. An etag is the commit's first letter and the file's name.
pub fn healthy(request: &Request, commit: &str) -> Response {
    let name = request.path.rsplit('/').next().unwrap();
    let response = match name {
        "config.json" => Response::file(CONFIG),
        "adapter_config.json" => Response::page(404),
        _ => Response::file(WEIGHTS),
    };
    response.with("X-Repo-Commit", commit).with("ETag", format!("\"{}-{name}\"", &commit[..1]))
}

struct State {
    answer: Box<dyn Fn(&Request) -> Response + Send>,
    requests: Vec<Request>,
}

pub struct Server {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

impl Server {
    pub fn new(answer: impl Fn(&Request) -> Response + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let state = Arc::new(Mutex::new(State { answer: Box::new(answer), requests: Vec::new() }));
        let server = Self { address: listener.local_addr().unwrap(), state: state.clone() };
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || serve(&stream, &state));
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn answer(&self, answer: impl Fn(&Request) -> Response + Send + 'static) {
        self.state.lock().unwrap().answer = Box::new(answer);
    }

    pub fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let request = read_request(stream);
    let Response { status, headers, body, pace } = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        (state.answer)(&request)
    };
    if !matches!(pace, Pace::CloseAtOnce | Pace::Silent) {
        write!(
            stream,
            "HTTP/1.1 {status} Mock\r\nConnection: close\r\nContent-Length: {}\r\n{headers}\r\n",
            body.len()
        )?;
    }
    match pace {
        _ if request.method == "HEAD" => {}
        Pace::AtOnce => stream.write_all(&body)?,
        Pace::HalfThenClose | Pace::HalfThenSilent => stream.write_all(&body[..body.len() / 2])?,
        Pace::Over(time) => {
            const PIECES: u32 = 40;
            for piece in body.chunks(body.len().div_ceil(PIECES as usize)) {
                thread::sleep(time / PIECES);
                stream.write_all(piece)?;
            }
        }
        Pace::CloseAtOnce | Pace::Silent => {}
    }
    if matches!(pace, Pace::Silent | Pace::HalfThenSilent) {
        // This ends when the client gives up.
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}

fn read_request(stream: &TcpStream) -> Request {
    let lines = BufReader::new(stream).lines().map_while(Result::ok);
    let lines: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let words: Vec<_> = lines[0].split(' ').collect();
    let authorization = lines.iter().find_map(|line| line.strip_prefix("authorization: "));
    let range = lines.iter().find_map(|line| line.strip_prefix("range: bytes="));
    let start = range.map_or(0, |range| range.trim_end_matches('-').parse().unwrap());
    Request { method: words[0].into(), path: words[1].into(), authorization: authorization.map(Into::into), start }
}
