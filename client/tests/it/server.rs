//! A stand-in for a web server or the Hugging Face hub, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use tempfile::TempDir;
use tenfold_client::hub::Hub;

pub struct Server {
    pub hub: Hub,
    pub requests: Arc<Mutex<Vec<String>>>,
    _cache: TempDir,
}

impl Server {
    pub fn answering(answer: fn(&str) -> Vec<u8>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let cache = tempfile::tempdir().unwrap();
        let server = Self {
            hub: Hub {
                endpoint: format!("http://{}", listener.local_addr().unwrap()),
                cache: cache.path().into(),
                token: None,
                is_offline: false,
            },
            requests: Arc::default(),
            _cache: cache,
        };
        let requests = server.requests.clone();
        let serve = move |mut stream: TcpStream| {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines
                .take_while(|line| !line.is_empty())
                .collect::<Vec<_>>()
                .join("\n");
            let response = answer(&request);
            requests.lock().unwrap().push(request);
            let _ = stream.write_all(&response);
        };
        std::thread::spawn(move || listener.incoming().flatten().take(200).for_each(serve));
        server
    }
}
