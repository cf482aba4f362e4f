//! The JSON API. Its answers are those of `--json`, and its description comes from these routes.

use std::ffi::OsString;
use std::path::Path as FilePath;

use axum::Router;
use axum::extract::rejection::JsonRejection;
use axum::extract::{Json, Path, Query};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use rota_client::Client;
use rota_model::Target;
use rota_model::api::{Reading, Verb};
use serde::{Deserialize, Serialize};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::{IntoParams, OpenApi, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{status_of, with_client};
use crate::cli::{self, USUAL_PERIOD, parse_past};
use crate::draft::{Draft, prepare_script};
use crate::error::{Error, Result};
use crate::listing;
use crate::show::{Render, json, seats};
use crate::{report, script};

pub const END_BYTES: u64 = 64 << 10;

#[derive(OpenApi)]
#[openapi(info(title = "rota", description = "Acts as the user who ran `rota web`."), security(("token" = [])))]
struct Description;

#[derive(Serialize, ToSchema)]
struct Problem {
    /// The cause and the remedy.
    error: String,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Include finished jobs.
    all: Option<bool>,
    user: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Period {
    /// How long ago, like `7d`, or a date. The default is `30d`.
    pub since: Option<String>,
    until: Option<String>,
}

/// It gets the folder and the variables of `rota web`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewJob {
    /// The text of a script, whose directives count.
    script: Option<String>,
    /// A program and its arguments; with a script, only the arguments.
    #[serde(default)]
    command: Vec<String>,
    /// As for `rota submit`, like `["--cpus", "4"]`.
    #[serde(default)]
    options: Vec<String>,
}

#[derive(Serialize, ToSchema)]
struct Submitted {
    id: u64,
    /// What may not be as its author meant, such as a misspelled directive
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Cancel,
    Hold,
    Release,
}

pub fn routes() -> Router {
    let (routes, mut description) = OpenApiRouter::with_openapi(Description::openapi())
        .routes(routes!(status))
        .routes(routes!(jobs, submit))
        .routes(routes!(job))
        .routes(routes!(log))
        .routes(routes!(control))
        .routes(routes!(licenses))
        .routes(routes!(shares))
        .routes(routes!(report))
        .split_for_parts();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    routes.route("/api/openapi.json", get(Json(description)))
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (status_of(&self), Json(Problem { error: self.to_string() })).into_response()
    }
}

impl Period {
    pub fn parse(&self) -> Result<cli::Period> {
        let past = |text| parse_past(text).map_err(|remedy| Error::Usage(remedy.into()));
        Ok(cli::Period {
            since: past(self.since.as_deref().unwrap_or(USUAL_PERIOD))?,
            until: self.until.as_deref().map(past).transpose()?,
        })
    }
}

impl Action {
    pub fn apply(self, client: &mut Client, id: &str) -> Result<()> {
        let verb = [Verb::Cancel, Verb::Hold, Verb::Release][self as usize];
        Ok(client.control(verb, vec![target(id)?]).map(drop)?)
    }
}

pub fn target(id: &str) -> Result<Target> {
    id.parse().map_err(|error| Error::Usage(format!("{error}")))
}

async fn answer<T: 'static, E: Into<Error>>(
    render: Render<T>,
    read: impl FnOnce(&mut Client) -> Result<Reading<T>, E> + Send + 'static,
) -> Result<Response> {
    as_json(move |client, body| Ok(render(&read(client).map_err(Into::into)?, body)?)).await
}

async fn as_json(
    write: impl FnOnce(&mut Client, &mut Vec<u8>) -> Result<()> + Send + 'static,
) -> Result<Response> {
    let body = with_client(|client| {
        let mut body = Vec::new();
        write(client, &mut body).map(|()| body)
    });
    Ok(([(CONTENT_TYPE, "application/json")], body.await?).into_response())
}

/// The nodes, the leader and the licenses
#[utoipa::path(get, path = "/api/status", responses((status = OK, description = "As `rota status --json`", body = Object)))]
async fn status() -> Result<Response> {
    answer(json::status, Client::status).await
}

/// Who holds each license's seats, and who waits
#[utoipa::path(get, path = "/api/licenses", responses((status = OK, description = "As `rota licenses --json`", body = [Object])))]
async fn licenses() -> Result<Response> {
    answer(seats::json, Client::licenses).await
}

/// What each user has, has had, and is due
#[utoipa::path(get, path = "/api/shares", responses((status = OK, description = "As `rota share --json`", body = [Object])))]
async fn shares() -> Result<Response> {
    answer(json::shares, Client::shares).await
}

/// The statistics of a period
#[utoipa::path(get, path = "/api/report", params(Period), responses((status = OK, description = "As `rota report --json`", body = Object)))]
async fn report(Query(period): Query<Period>) -> Result<Response> {
    answer(report::json, move |client| report::summarize(client, &period.parse()?)).await
}

/// The unfinished jobs
#[utoipa::path(get, path = "/api/jobs", params(Filter), responses((status = OK, description = "In order of id", body = [json::Job])))]
async fn jobs(Query(Filter { all, user }): Query<Filter>) -> Result<Response> {
    as_json(move |client, body| {
        listing::as_json(client, listing::query(all.unwrap_or(false), user), body)
    })
    .await
}

/// One job, or one task like `12_5`
#[utoipa::path(get, path = "/api/jobs/{id}", params(("id" = String, Path)), responses(
    (status = OK, description = "With the further fields of `rota job --json`", body = json::Job),
    (status = NOT_FOUND, description = "There is no such job", body = Problem),
))]
async fn job(Path(id): Path<String>) -> Result<Response> {
    let target = target(&id)?;
    answer(json::job, move |client| client.job(target)).await
}

/// The last 64 KiB of a job's output
#[utoipa::path(get, path = "/api/jobs/{id}/log", params(("id" = String, Path)), responses(
    (status = OK, description = "As it was written", body = String),
    (status = FORBIDDEN, description = "The job is another user's", body = Problem),
))]
async fn log(Path(id): Path<String>) -> Result<Response> {
    let end = with_client(move |client| Ok(client.log_end(target(&id)?, END_BYTES)?)).await?;
    Ok(([(CONTENT_TYPE, "text/plain; charset=utf-8")], end).into_response())
}

/// Cancel, hold or release a job
#[utoipa::path(post, path = "/api/jobs/{id}/{action}", params(("id" = String, Path), ("action" = inline(Action), Path)), responses(
    (status = NO_CONTENT, description = "Done, or there was nothing to do"),
    (status = FORBIDDEN, description = "The job is another user's", body = Problem),
))]
async fn control(Path((id, action)): Path<(String, Action)>) -> Result<StatusCode> {
    with_client(move |client| action.apply(client, &id)).await.map(|()| StatusCode::NO_CONTENT)
}

/// Queue a script or a command
#[utoipa::path(post, path = "/api/jobs", request_body = NewJob, responses(
    (status = CREATED, description = "The job is on a majority's disks", body = Submitted),
    (status = BAD_REQUEST, description = "Refused", body = Problem),
    (status = SERVICE_UNAVAILABLE, description = "Nothing was done", body = Problem),
    (status = GATEWAY_TIMEOUT, description = "The outcome is unknown", body = Problem),
))]
async fn submit(job: Result<Json<NewJob>, JsonRejection>) -> Result<(StatusCode, Json<Submitted>)> {
    let Json(job) = job.map_err(|rejection| {
        Error::Usage(format!(
            "{}; send up to 2 MiB, as /api/openapi.json describes",
            rejection.body_text()
        ))
    })?;
    let submit = |client: &mut Client| {
        let (draft, warnings) = job.draft()?;
        Ok(Submitted { id: draft.send(client, Client::submit)?.0, warnings })
    };
    Ok((StatusCode::CREATED, Json(with_client(submit).await?)))
}

impl NewJob {
    /// With the warnings about its script.
    fn draft(self) -> Result<(Draft, Vec<String>)> {
        let name = self.script.as_ref().map(|_| "script".to_owned());
        let command: Vec<_> = name.into_iter().chain(self.command).map(OsString::from).collect();
        command.first().ok_or_else(|| Error::Usage("give a `script` or a `command`".into()))?;
        let script =
            self.script.map(|text| prepare_script(FilePath::new("script"), text.as_bytes(), true));
        let script = script.transpose()?;
        let warnings =
            script.iter().flat_map(|(_, directives)| directives.warnings.clone()).collect();
        let draft =
            Draft::new(command, script, script::parse(&self.options).map_err(Error::Usage)?);
        if draft.waits() {
            Err(Error::Usage(
                "the API does not wait; leave out --wait, and ask for the job's state".into(),
            ))
        } else {
            Ok((draft, warnings))
        }
    }
}
