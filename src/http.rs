//! A process's HTTP port: `/metrics` for Prometheus, and `/health` for whatever starts the process.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use shardine_wire::link;
use tokio::net::TcpListener;

/// From a point read to a large migration.
const SECONDS_BUCKETS: [f64; 14] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.5, 1.0, 5.0, 30.0];

pub trait Site: Send + Sync + 'static {
    fn metrics(&self) -> impl Future<Output = String> + Send;

    /// A line that says how it is, well or not.
    fn health(&self) -> Result<String, String>;
}

pub fn new_recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().set_buckets(&SECONDS_BUCKETS).expect("there are buckets").build_recorder()
}

pub async fn serve(listener: TcpListener, site: Arc<impl Site>) {
    loop {
        let (socket, site) = (link::accept(&listener).await, site.clone());
        let service =
            service_fn(move |request: hyper::Request<_>| answer(site.clone(), request.uri().path().to_owned()));
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer(site: Arc<impl Site>, path: String) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, text) = match path.as_str() {
        "/metrics" => (StatusCode::OK, site.metrics().await),
        "/health" => match site.health() {
            Ok(line) => (StatusCode::OK, line + "\n"),
            Err(line) => (StatusCode::SERVICE_UNAVAILABLE, line + "\n"),
        },
        _ => (StatusCode::NOT_FOUND, "this port serves /metrics and /health\n".to_owned()),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    Ok(response)
}
