//! Datasets from a stand-in for the hub.

use serde_json::json;

use crate::assert_says;
use crate::server::Server;

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";

/// `org/own` has Parquet files, and `org/csv` has been converted to them. A file holds its own name.
fn answer(request: &str) -> Vec<u8> {
    let path = request.split([' ', '?']).nth(1).unwrap();
    let listing = |files: &[&str]| {
        json!({"sha": COMMIT, "siblings": Vec::from_iter(files.iter().map(|file| json!({"rfilename": file, "size": 100})))}).to_string()
    };
    let body = match path {
        "/api/datasets/org/own/revision/main" => listing(&[
            "README.md",
            "data/train-00001-of-00002.parquet",
            "data/train-00000-of-00002.parquet",
            "data/test-00000-of-00001.parquet",
            "../x.parquet",
        ]),
        "/api/datasets/org/csv/revision/main" => listing(&["all.csv"]),
        "/api/datasets/org/csv/revision/refs%2Fconvert%2Fparquet" => listing(&[
            "en/train/0000.parquet",
            "de/train/0000.parquet",
            "big/partial-train/0000.parquet",
        ]),
        _ => match path.split_once(&format!("/resolve/{COMMIT}/")) {
            Some((_, file)) => file.into(),
            None => {
                return b"HTTP/1.1 401 No\r\nconnection: close\r\ncontent-length: 0\r\n\r\n".into();
            }
        },
    };
    let head = format!(
        "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    if request.starts_with("HEAD") {
        head.into()
    } else {
        (head + &body).into()
    }
}

fn fetch(server: &Server, name: &str, inside: Option<&str>) -> Result<Vec<String>, String> {
    let paths = server
        .hub
        .dataset(name, inside, 1000)
        .map_err(|error| error.to_string())?;
    Ok(paths
        .iter()
        .map(|path| std::fs::read_to_string(path).unwrap())
        .collect())
}

#[test]
fn a_split_comes_as_its_shards_in_order_and_then_from_the_cache() {
    let mut server = Server::answering(answer);
    let shards = [
        "data/train-00000-of-00002.parquet",
        "data/train-00001-of-00002.parquet",
    ];
    assert_eq!(fetch(&server, "org/own", Some("train")).unwrap(), shards);
    assert_eq!(
        fetch(&server, "datasets/org/csv/de", None).unwrap(),
        ["de/train/0000.parquet"]
    );
    server.hub.is_offline = true;
    server.requests.lock().unwrap().clear();
    assert_eq!(
        fetch(&server, "datasets/org/own/data/train", None).unwrap(),
        shards
    );
    assert_says(
        &fetch(&server, "org/own", Some("test")).unwrap_err(),
        &["HF_HUB_OFFLINE"],
    );
    assert!(server.requests.lock().unwrap().is_empty());
}

#[test]
fn a_choice_that_is_open_or_wrong_is_named_before_any_download() {
    let server = Server::answering(answer);
    let cases = [
        ("org/own", None, "holds data/test, data/train; choose"),
        ("org/own", Some("dev"), "nothing named \"dev\""),
        ("org/csv/big", None, "only a part"),
        ("org/absent", None, "HF_TOKEN"),
        ("../x", None, "hf://OWNER/NAME"),
    ];
    for (name, inside, message) in cases {
        assert_says(&fetch(&server, name, inside).unwrap_err(), &[message]);
    }
    assert_says(
        &server
            .hub
            .dataset("org/own", Some("train"), 150)
            .unwrap_err()
            .to_string(),
        &["larger than the limit"],
    );
    assert!(
        server
            .requests
            .lock()
            .unwrap()
            .iter()
            .all(|request| request.contains("/api/"))
    );
}
