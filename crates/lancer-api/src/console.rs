//! The console's built bundle. It holds no data, so it needs no token.

use std::borrow::Cow;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::Api;

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
/// The console renders these paths, and all paths below them, from one HTML document.
const PAGES: [&str; 9] =
    ["login", "audit-log", "streams", "explore", "alerts", "sql", "cluster", "reports", "new"];

#[derive(Clone, Copy)]
struct Asset {
    path: &'static str,
    kind: &'static str,
    bytes: &'static [u8],
}

macro_rules! asset {
    ($path:literal, $kind:literal) => {
        Asset {
            path: $path,
            kind: concat!($kind, "; charset=utf-8"),
            bytes: include_bytes!(concat!("../../../console/dist", $path)),
        }
    };
}

const PAGE: Asset = asset!("/index.html", "text/html");

pub(crate) fn router() -> Router<Api> {
    let serve = |asset: Asset| get(async move |headers: HeaderMap| asset.answer(&headers));
    let assets = [
        asset!("/assets/console.js", "text/javascript"),
        asset!("/assets/console.css", "text/css"),
        asset!("/assets/icon.svg", "image/svg+xml"),
        asset!("/assets/licenses.txt", "text/plain"),
    ];
    let router =
        assets.into_iter().fold(Router::new(), |router, asset| router.route(asset.path, serve(asset)));
    let paths =
        PAGES.into_iter().flat_map(|page| ["", "/", "/{*rest}"].map(|below| format!("/{page}{below}")));
    paths.chain(["/".into()]).fold(router, |router, path| router.route(&path, serve(PAGE)))
}

/// Returns the console's 404 page, if the request is from a browser.
pub(crate) fn not_found(headers: &HeaderMap) -> Option<Response> {
    let wants_page = headers.get(header::ACCEPT)?.to_str().ok()?.contains("text/html");
    wants_page.then(|| (StatusCode::NOT_FOUND, PAGE.answer(&HeaderMap::new())).into_response())
}

impl Asset {
    /// Returns the asset. A debug build reads `LANCER_CONSOLE_DIR` if it is set, so that console work needs no Rust build.
    fn contents(self) -> Cow<'static, [u8]> {
        let dir = std::env::var("LANCER_CONSOLE_DIR").ok().filter(|_| cfg!(debug_assertions));
        dir.and_then(|dir| std::fs::read(dir + self.path).ok()).map_or(self.bytes.into(), Cow::Owned)
    }

    fn answer(self, request: &HeaderMap) -> Response {
        let contents = self.contents();
        let tag = format!("\"{:x}\"", xxhash_rust::xxh3::xxh3_64(&contents));
        let headers = [
            (header::CONTENT_TYPE, self.kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "same-origin"),
            (header::CACHE_CONTROL, "no-cache"),
            (header::ETAG, &tag),
        ];
        match request.get(header::IF_NONE_MATCH).is_some_and(|known| *known == tag) {
            true => (StatusCode::NOT_MODIFIED, headers).into_response(),
            false => (headers, contents).into_response(),
        }
    }
}
