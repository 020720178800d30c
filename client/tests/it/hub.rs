//! Downloads from a stand-in for the Hugging Face hub, on loopback.

use std::net::TcpListener;
use std::path::Path;

use sha2::{Digest, Sha256};

use tenfold_client::pretrained::{Found, find};

use crate::assert_says;
use crate::encoders::fixtures;
use crate::server::Server;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// Serves the tiny BERT under any name. The name says how the server behaves.
fn answer(request: &str) -> Vec<u8> {
    let path = request.split(' ').nth(1).unwrap();
    let (model, rest) = path.split_once("/resolve/").unwrap();
    let (revision, file) = rest.split_once('/').unwrap();
    let content = std::fs::read(fixtures().join("bert").join(file));
    let refusal = match model {
        "/org/absent" => Some(("401 Unauthorized", "RepoNotFound")),
        "/org/gated" if !request.contains("authorization: Bearer secret") => {
            Some(("401 Unauthorized", "GatedRepo"))
        }
        "/org/busy" if file.contains("Pooling") => Some(("429 Too Many Requests", "")),
        "/org/pickled" if file == "model.safetensors" => Some(("404 Not Found", "EntryNotFound")),
        _ if revision != "main" && revision != COMMIT => {
            Some(("404 Not Found", "RevisionNotFound"))
        }
        _ if content.is_err() => Some(("404 Not Found", "EntryNotFound")),
        _ => None,
    };
    if let Some((status, code)) = refusal {
        return format!("HTTP/1.1 {status}\r\nx-error-code: {code}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").into();
    }
    let mut body = content.unwrap();
    let etag = hex::encode(Sha256::digest(&body));
    let range = request
        .lines()
        .find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
    let start = range.map_or(0, |start| start.parse().unwrap());
    let status = if start > 0 {
        "206 Partial Content"
    } else {
        "200 OK"
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nx-repo-commit: {COMMIT}\r\netag: \"{etag}\"\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len() - start
    );
    match (model, file) {
        _ if request.starts_with("HEAD") => return head.into(),
        ("/org/flaky", _) => body.truncate(start + 20_000),
        ("/org/cut", "model.safetensors") => body.truncate(20_000),
        ("/org/damaged", "model.safetensors") => body[9000] ^= 1,
        _ => {}
    }
    [head.as_bytes(), &body[start..]].concat()
}

impl Server {
    fn start() -> Self {
        Self::answering(answer)
    }

    fn find(&self, name: &str, revision: Option<&str>) -> Result<Found, String> {
        find(name, revision, Path::new("/nowhere"), &self.hub).map_err(|error| error.to_string())
    }

    /// How many requests since the last call hold this text.
    fn asked(&self, part: &str) -> usize {
        self.requests
            .lock()
            .unwrap()
            .drain(..)
            .filter(|request| request.contains(part))
            .count()
    }
}

fn is_whole(found: &Found) -> bool {
    std::fs::read(&found.files.weights).unwrap()
        == std::fs::read(fixtures().join("bert/model.safetensors")).unwrap()
}

#[test]
fn a_model_is_downloaded_once_into_the_usual_cache_and_then_needs_no_hub() {
    let mut server = Server::start();
    let found = server.find("org/tiny", None).unwrap();
    let root = server.hub.cache.join("models--org--tiny");
    assert_eq!(
        found.files.config,
        root.join("snapshots").join(COMMIT).join("config.json")
    );
    assert_eq!(
        std::fs::read_to_string(root.join("refs/main")).unwrap(),
        COMMIT
    );
    assert!(
        is_whole(&found) && found.commit.as_deref() == Some(COMMIT) && server.asked("GET") == 4
    );
    server.find("org/tiny", None).unwrap();
    assert_eq!(server.asked("HTTP"), 1);
    server.find("org/tiny", Some(COMMIT)).unwrap();
    server.hub.is_offline = true;
    server.find("org/tiny", None).unwrap();
    assert_says(
        &server.find("org/other", None).err().unwrap(),
        &["HF_HUB_OFFLINE"],
    );
    assert_eq!(server.asked("HTTP"), 0);

    server.hub.is_offline = false;
    server.hub.endpoint = format!(
        "http://{}",
        TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
    );
    assert!(is_whole(&server.find("org/tiny", None).unwrap()));
    assert_says(
        &server.find("org/other", None).err().unwrap(),
        &["cannot be reached"],
    );
}

#[test]
fn a_download_that_is_cut_resumes_and_a_bad_one_never_reaches_the_cache() {
    let server = Server::start();
    assert!(is_whole(&server.find("org/flaky", None).unwrap()) && server.asked("range") > 2);
    for (name, cause) in [("cut", "cut off at 20000"), ("damaged", "damaged")] {
        assert_says(
            &server.find(&format!("org/{name}"), None).err().unwrap(),
            &["model.safetensors", cause],
        );
        let snapshot = server
            .hub
            .cache
            .join(format!("models--org--{name}/snapshots/{COMMIT}"));
        assert!(
            snapshot.join("config.json").exists() && !snapshot.join("model.safetensors").exists()
        );
    }
}

#[test]
fn what_the_hub_refuses_is_explained() {
    let mut server = Server::start();
    for (name, revision, cause) in [
        ("org/absent", None, "no such model"),
        ("org/gated", None, "accept its terms"),
        ("org/busy", None, "429"),
        ("org/pickled", None, "no model.safetensors"),
        ("org/tiny", Some("v9"), "no revision \"v9\""),
        ("org/tiny", Some("../../up"), "no revision"),
        ("../up", None, "neither a folder"),
    ] {
        assert_says(&server.find(name, revision).err().unwrap(), &[cause]);
    }
    server.hub.token = Some("secret".into());
    assert!(is_whole(&server.find("org/gated", None).unwrap()));
}
