//! Why events were not taken, named for what their sender should do.

use std::time::Duration;

use axum::Json;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use lancer_model::api::Failure;

/// Why a request or a batch was turned down.
#[derive(Debug, Clone, thiserror::Error)]
pub enum Refusal {
    /// Sending the same again will never work.
    #[error("{0}")]
    Invalid(String),
    /// Present a token that allows the request.
    #[error(transparent)]
    Denied(#[from] lancer_auth::Denial),
    /// Create the stream first.
    #[error(
        "there is no stream {0}, and this server does not create streams on first use; create it with `lancer apply`"
    )]
    UnknownStream(String),
    /// Send it in smaller pieces.
    #[error("{0}")]
    TooLarge(String),
    /// Back-pressure.
    #[error(transparent)]
    Full(lancer_buffer::Full),
    /// The stream is past its rate limit for this long.
    #[error("{0}")]
    TooFast(String, Duration),
    /// Back-pressure, with no memory left for the batch to wait in.
    #[error("{0}")]
    Busy(String),
    /// A server or network failure. Retry the same request.
    #[error("{0}")]
    Unavailable(String),
}

impl Refusal {
    pub(crate) fn invalid(cause: impl ToString) -> Self {
        Self::Invalid(cause.to_string())
    }

    /// Returns the refusal for a stalled upload. In HTTP it is 503, because OTLP exporters drop their events after a 408.
    pub(crate) fn stalled(limit: Duration) -> Self {
        Self::Unavailable(format!("the rest of the request did not arrive within {limit:?}; send it again"))
    }

    /// Its status in HTTP.
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Denied(denial) => denial.status(),
            Self::UnknownStream(_) => StatusCode::NOT_FOUND,
            Self::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Full(_) | Self::TooFast(..) | Self::Busy(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// Whether a retry can succeed.
    pub(crate) fn may_pass(&self) -> bool {
        matches!(self, Self::Full(_) | Self::TooFast(..) | Self::Busy(_) | Self::Unavailable(_))
    }

    /// An HTTP answer with this body.
    pub(crate) fn answer(&self, body: impl IntoResponse) -> Response {
        let mut headers = HeaderMap::new();
        match self {
            Self::Denied(denial) => headers = denial.headers(),
            Self::TooFast(_, wait) => _ = headers.insert(header::RETRY_AFTER, (wait.as_secs() + 1).into()),
            _ if self.may_pass() => _ = headers.insert(header::RETRY_AFTER, 1.into()),
            _ => {}
        }
        (self.status(), headers, body).into_response()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        self.answer(Json(Failure { error: self.to_string() }))
    }
}

impl From<lancer_buffer::Error> for Refusal {
    fn from(error: lancer_buffer::Error) -> Self {
        match error {
            lancer_buffer::Error::Full(full) => Self::Full(full),
            lancer_buffer::Error::TooLarge(cause) => Self::TooLarge(cause),
            lancer_buffer::Error::ReadOnly(_) => Self::invalid(error),
            other => Self::Unavailable(other.to_string()),
        }
    }
}

impl From<lancer_catalog::Error> for Refusal {
    fn from(error: lancer_catalog::Error) -> Self {
        match error {
            lancer_catalog::Error::Refused(reason) => Self::Invalid(reason),
            other => Self::Unavailable(other.to_string()),
        }
    }
}
