//! A web server of a test's own, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener};

/// `answer` turns a request's first line into the whole response.
pub fn serve(mut answer: impl FnMut(&str) -> Vec<u8> + Send + 'static) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut reader = BufReader::new(&client);
            // Docker tries TLS first.
            let is_plain = |start: &[u8]| start.first().is_some_and(u8::is_ascii_uppercase);
            if reader.fill_buf().is_ok_and(is_plain) {
                let lines = reader.lines().map_while(Result::ok);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                let _ = client.write_all(&answer(&head[0]));
            } else {
                let _ = client.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
            }
        }
    });
    address
}
