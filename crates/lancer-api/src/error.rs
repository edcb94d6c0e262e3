//! Failures as HTTP answers.

use std::fmt::Display;

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use lancer_model::api::Failure;

use crate::MAX_REQUEST_BYTES;

#[derive(Debug)]
pub(crate) struct Error(pub(crate) StatusCode, pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn invalid(message: impl Display) -> Self {
        Self(StatusCode::BAD_REQUEST, message.to_string())
    }

    pub(crate) fn unavailable(message: impl Display) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, message.to_string())
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (self.0, Json(Failure { error: self.1 })).into_response()
    }
}

/// Converts the framework's plain-text errors to the API's JSON error format.
pub(crate) async fn as_failure(response: Response) -> Response {
    let status = response.status();
    if !status.is_client_error()
        || response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_none_or(|kind| !kind.as_bytes().starts_with(b"text/plain"))
    {
        return response;
    } else if status == StatusCode::PAYLOAD_TOO_LARGE {
        let message = format!("the request is over the limit of {} MiB", MAX_REQUEST_BYTES >> 20);
        return Error(status, message).into_response();
    }
    let text = axum::body::to_bytes(response.into_body(), 64 << 10).await.unwrap_or_default();
    Error(status, String::from_utf8_lossy(&text).into_owned()).into_response()
}

impl From<lancer_catalog::Error> for Error {
    fn from(error: lancer_catalog::Error) -> Self {
        match error {
            lancer_catalog::Error::Refused(reason) => Self::invalid(reason),
            other => Self::unavailable(other),
        }
    }
}

impl From<lancer_buffer::Error> for Error {
    fn from(error: lancer_buffer::Error) -> Self {
        Self::unavailable(error)
    }
}

impl From<lancer_collector::Error> for Error {
    fn from(error: lancer_collector::Error) -> Self {
        match error {
            lancer_collector::Error::Refused(reason) => Self::invalid(reason),
            other => Self::unavailable(other),
        }
    }
}

impl From<lancer_query::Error> for Error {
    fn from(error: lancer_query::Error) -> Self {
        match error {
            lancer_query::Error::Refused(reason) => Self::invalid(reason),
            lancer_query::Error::Forbidden(_) => Self(StatusCode::FORBIDDEN, error.to_string()),
            lancer_query::Error::Busy(_) => Self(StatusCode::TOO_MANY_REQUESTS, error.to_string()),
            lancer_query::Error::Failed(_)
            | lancer_query::Error::Unreadable(_)
            | lancer_query::Error::Trimmed => Self::unavailable(error),
        }
    }
}

impl From<lancer_model::yaml::Mistake> for Error {
    fn from(mistake: lancer_model::yaml::Mistake) -> Self {
        Self::invalid(mistake)
    }
}

impl From<lancer_gateway::Refusal> for Error {
    fn from(refusal: lancer_gateway::Refusal) -> Self {
        Self(refusal.status(), refusal.to_string())
    }
}

impl From<lancer_auth::Denial> for Error {
    fn from(denial: lancer_auth::Denial) -> Self {
        Self(denial.status(), denial.to_string())
    }
}
