//! `rota web`. It is a client like any other, and so can do only what its user can (G6).

mod api;
mod guard;
mod pages;
mod timeline;

use std::io;
use std::net::TcpListener;
use std::sync::Arc;

use axum::Router;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use rota_client::{Client, ClientError};
use rota_model::Refusal;
use rota_model::api::Failure;

use self::guard::Token;
use crate::cli::Web;
use crate::error::{Error, Result};
use crate::own::connect;
use crate::show::{line, notice};
use crate::{html, http};

pub fn web(Web { listen }: &Web) -> Result<()> {
    connect()?;
    let listener =
        TcpListener::bind(listen).map_err(|cause| Error::Listen { address: *listen, cause })?;
    let (address, token) = (listener.local_addr()?, Arc::new(Token::new()?));
    let assets = Router::new()
        .route("/style.css", get(([(CONTENT_TYPE, "text/css")], html::STYLE)))
        .route("/live.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("live.js"))));
    let routes = pages::routes().with_state(token.clone()).merge(api::routes()).merge(assets);
    line(format_args!("http://{address}{}", token.on("/")))?;
    let host = nix::unistd::gethostname().unwrap_or_default();
    notice(format_args!(
        "whoever has this address can act as you. On a laptop, first run `ssh -NL {}:{address} {}`",
        address.port(),
        host.display()
    ));
    Ok(http::serve(listener, routes.layer(from_fn_with_state(token, guard::admit)))?)
}

/// The client blocks.
async fn with_client<T: Send + 'static>(
    work: impl FnOnce(&mut Client) -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(|| work(&mut connect()?)).await.map_err(io::Error::from)?
}

fn status_of(error: &Error) -> StatusCode {
    match error {
        Error::Client(ClientError::Failed(Failure::Refused(Refusal::NoSuchJob(_)))) => {
            StatusCode::NOT_FOUND
        }
        Error::Client(ClientError::Failed(Failure::Refused(Refusal::NotYours { .. }))) => {
            StatusCode::FORBIDDEN
        }
        Error::Client(ClientError::Failed(Failure::Refused(_)) | ClientError::Input(_)) => {
            StatusCode::BAD_REQUEST
        }
        Error::Client(ClientError::Unknown | ClientError::Failed(Failure::Unknown(_))) => {
            StatusCode::GATEWAY_TIMEOUT
        }
        Error::Client(_) => StatusCode::SERVICE_UNAVAILABLE,
        Error::Io(_) => StatusCode::INTERNAL_SERVER_ERROR,
        _ => StatusCode::BAD_REQUEST,
    }
}
