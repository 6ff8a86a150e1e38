//! `--listen`: serves `/metrics` from a thread of its own, so that no client can hold up the session.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use rtap_diagnostic::Diagnostic;
use rtap_runtime::Scraper;
use tokio::task::JoinHandle;

/// One more ends the oldest, so idle clients cannot keep a scrape out.
const MOST_CONNECTIONS: usize = 64;
const LONGEST_CONNECTION: Duration = Duration::from_secs(60);
const LARGEST_REQUEST: usize = 16 << 10;
/// How long the exit waits for answers that are on their way.
const LAST_WRITES: Duration = Duration::from_millis(100);

/// `PORT` is on loopback, and `:PORT` on every address.
pub fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let on = |host: Ipv4Addr, port: &str| Some(SocketAddr::from((host, port.parse().ok()?)));
    let address = match text.split_once(':') {
        None => on(Ipv4Addr::LOCALHOST, text),
        Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST, port),
        Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
        _ => text.parse().ok(),
    };
    address
        .ok_or("expected a port, or an address and a port, such as 9100, 0.0.0.0:9100 or [::]:9100")
}

pub struct Server {
    pub address: SocketAddr,
    pub scraper: Arc<Scraper>,
    /// Each answer holds a weak pointer to it until it has been written.
    answering: Arc<()>,
}

struct Answer(Arc<[u8]>, #[expect(dead_code, reason = "it is only counted")] std::sync::Weak<()>);

impl AsRef<[u8]> for Answer {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Server {
    pub fn start(address: SocketAddr) -> Result<Server, Diagnostic> {
        Server::open(address)
            .map_err(|cause| Diagnostic::cannot(format!("listen on {address}"), &cause))
    }

    fn open(address: SocketAddr) -> io::Result<Server> {
        let (listener, scraper) = (TcpListener::bind(address)?, Arc::new(Scraper::new()?));
        let server = Server { address: listener.local_addr()?, scraper, answering: Arc::default() };
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        let work = accept(listener, server.scraper.clone(), server.answering.clone());
        std::thread::Builder::new()
            .name("rtap-listen".into())
            .spawn(move || runtime.block_on(work))?;
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let start = Instant::now();
        while Arc::weak_count(&self.answering) > 0 && start.elapsed() < LAST_WRITES {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

async fn accept(listener: tokio::net::TcpListener, scraper: Arc<Scraper>, answering: Arc<()>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let accepted = listener.accept().await;
        connections.retain(|it| !it.is_finished());
        if connections.len() >= MOST_CONNECTIONS || accepted.is_err() {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        let Ok((stream, _)) = accepted else {
            // Descriptors may have run out.
            tokio::time::sleep(Duration::from_millis(10)).await;
            continue;
        };
        let (scraper, answering) = (scraper.clone(), answering.clone());
        let service = hyper::service::service_fn(move |request| {
            respond(request, scraper.clone(), answering.clone())
        });
        let mut http = http1::Builder::new();
        let serving = http
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(LARGEST_REQUEST)
            .serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(tokio::time::timeout(LONGEST_CONNECTION, serving)));
        // Its request is read before the next connection can take its place.
        tokio::task::yield_now().await;
    }
}

async fn respond(
    request: Request<Incoming>,
    scraper: Arc<Scraper>,
    answering: Arc<()>,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics") => {
            let (sender, answer) = tokio::sync::oneshot::channel();
            scraper.ask(Box::new(move |text| {
                _ = sender.send(Answer(text, Arc::downgrade(&answering)))
            }));
            match answer.await {
                Ok(answer) => (StatusCode::OK, Bytes::from_owner(answer)),
                Err(_) => (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "the script could not give its metrics\n".into(),
                ),
            }
        }
        (_, "/metrics") => (StatusCode::METHOD_NOT_ALLOWED, "only GET is served\n".into()),
        _ => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".into()),
    };
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    Ok(response)
}
