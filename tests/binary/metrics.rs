//! `--listen`.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::running::Running;
use crate::{RTAP, rtap};

fn listen(script: &str) -> (Running, String) {
    let mut running = Running::start(Command::new(RTAP).args([
        "--listen",
        "0",
        "-DMAXSTRINGLEN=6",
        "-e",
        script,
    ]));
    let address = running.message().split('/').nth(2).unwrap().to_owned();
    assert!(address.starts_with("127.0.0.1:"));
    (running, address)
}

fn ask(address: &str, request: &str) -> String {
    let (mut stream, mut answer) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(request.as_bytes()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

fn scrape(address: &str) -> String {
    let answer = ask(address, "GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n");
    assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
    answer.split_once("\r\n\r\n").unwrap().1.to_owned()
}

#[test]
fn unread_globals_are_metrics() {
    let (running, address) = listen(
        r#"global calls, open, size, state, private_note
        probe begin {
            file = "a\"\\\n"; calls[file, uid() * 0] += 2; calls["\377", 0]++; calls["\376", 0]++
            open++; open--; state = "up"; size[file] <<< 3; size[file] <<< 4; size[file] <<< 1 << 50
            private_note = 1; if (!private_note) exit()
        }"#,
    );
    let text = scrape(&address);
    for line in [
        "# TYPE calls_total counter",
        r#"calls_total{file="a\"\\\n",key2="0"} 2"#,
        "calls_total{file=\"\u{fffd}\",key2=\"0\"} 2",
        "# TYPE open gauge",
        "open 0",
        r#"state{value="up"} 1"#,
        "# TYPE size histogram",
        r#"size_bucket{file="a\"\\\n",le="1"} 0"#,
        r#"size_bucket{file="a\"\\\n",le="3"} 1"#,
        r#"size_bucket{file="a\"\\\n",le="1099511627775"} 2"#,
        r#"size_bucket{file="a\"\\\n",le="+Inf"} 3"#,
        r#"size_sum{file="a\"\\\n"} 1125899906842631"#,
        r#"rtap_lost_total{kind="events"} 0"#,
    ] {
        assert!(text.lines().any(|it| it == line), "no {line} in {text}");
    }
    assert!(!text.contains("private_note"));
    rtap(["--listen", &address, "-e", "global n probe begin { n++ }"]).fails_with("cannot listen");
    assert_eq!(running.interrupt().status, Some(0));
    let clash = "global n, n_total probe begin { n++; n_total++ }";
    rtap(["--listen", "0", "-T1", "-e", clash])
        .fails_with("two globals would be the metric `n_total`");
}

#[test]
fn the_probe_runs_on_each_scrape_whatever_other_clients_do() {
    let (running, address) =
        listen(r#"global n, unread probe prometheus { unread++; printf("scrapes %d", ++n) }"#);
    let mut idle: Vec<_> = (0..200).map(|_| TcpStream::connect(&address).unwrap()).collect();
    idle[199].write_all(b"GET /metrics HT").unwrap();
    assert!(ask(&address, "\0\0\r\n\r\n").starts_with("HTTP/1.1 400"));
    assert!(ask(&address, "GET / HTTP/1.0\r\n\r\n").contains(" 404 "));
    for nth in 1..=3 {
        let text = scrape(&address);
        assert!(text.starts_with(&format!("scrapes {nth}\n# HELP rtap_lost_total")), "{text}");
    }
    assert_eq!(running.interrupt().text(), "unread=3\n");
}
