//! The router's HTTP port: `/metrics` for Prometheus, and `/health` for whatever starts the router.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use http_body_util::Full;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use shardine_wire::link;
use tokio::net::TcpListener;

use super::{Router, scrape};

pub async fn serve(router: Arc<Router>, listener: TcpListener) {
    loop {
        let (socket, router) = (link::accept(&listener).await, router.clone());
        let service =
            service_fn(move |request: hyper::Request<_>| answer(router.clone(), request.uri().path().to_owned()));
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service));
    }
}

async fn answer(router: Arc<Router>, path: String) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, text) = match path.as_str() {
        "/metrics" => (StatusCode::OK, scrape::render(&router).await),
        "/health" if router.routing.cached().cluster.shards.is_empty() => {
            (StatusCode::SERVICE_UNAVAILABLE, "waiting for the config node and a shard\n".to_owned())
        }
        "/health" => (StatusCode::OK, "ok\n".to_owned()),
        _ => (StatusCode::NOT_FOUND, "the router serves /metrics and /health\n".to_owned()),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8"));
    Ok(response)
}
