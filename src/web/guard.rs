//! Who may ask.
//!
//! The token is in every address and in no cookie: a browser would send a cookie to all ports of
//! the box, and so to other users' servers.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

const HEADERS: [(&str, &str); 4] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src data:; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    // With `no-referrer`, a form's `Origin` would be null.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

pub struct Token(String);

impl Token {
    pub fn new() -> io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(io::Error::other)?;
        Ok(Self(format!("{:032x}", u128::from_be_bytes(bytes))))
    }

    /// The address of a path.
    pub fn on(&self, path: &str) -> String {
        format!("{path}{}token={}", if path.contains('?') { '&' } else { '?' }, self.0)
    }
}

pub async fn admit(State(token): State<Arc<Token>>, request: Request, next: Next) -> Response {
    let mut response = match objection(&token, &request) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn objection(token: &Token, request: &Request) -> Option<(StatusCode, &'static str)> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = header(HOST).unwrap_or_default();
    let in_address = request
        .uri()
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .filter_map(|pair| pair.strip_prefix("token="));
    let mut offered = in_address.chain(
        header(AUTHORIZATION).and_then(|value| value.split_once(' ')).map(|(_, token)| token),
    );
    if !is_loopback(host) {
        Some((StatusCode::FORBIDDEN, "This dashboard answers only as localhost or 127.0.0.1.\n"))
    } else if header(ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
        Some((StatusCode::FORBIDDEN, "Other sites may not use this dashboard.\n"))
    } else if !offered.any(|it| it.as_bytes().ct_eq(token.0.as_bytes()).into()) {
        Some((
            StatusCode::UNAUTHORIZED,
            "Open the whole address that `rota web` printed, with its token.\n",
        ))
    } else {
        None
    }
}

/// At any port, since a tunnel has its own.
fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    })
}
