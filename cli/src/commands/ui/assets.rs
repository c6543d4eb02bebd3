//! The page's files, which are built into the program.

use axum::{Router, http::header, routing::get};

macro_rules! files {
    ($($name:literal),+ $(,)?) => {
        [$(($name, include_str!(concat!("assets/", $name)))),+]
    };
}

/// `root` ends with a slash.
pub fn router(root: &str) -> Router {
    let files = files![
        "index.html",
        "icon.svg",
        "style.css",
        "main.js",
        "element.js",
        "poller.js",
        "route.js",
        "widgets.js",
        "views/agents.js",
        "views/fleet.js",
        "views/pauses.js",
        "views/rollouts.js",
        "views/timeline.js",
        "views/work.js",
    ];
    files
        .into_iter()
        .fold(Router::new(), |router, (name, body)| {
            let (path, kind) = match name.rsplit_once('.') {
                Some((_, "html")) => ("", "text/html; charset=utf-8"),
                Some((_, "svg")) => (name, "image/svg+xml"),
                Some((_, "css")) => (name, "text/css; charset=utf-8"),
                _ => (name, "text/javascript; charset=utf-8"),
            };
            router.route(
                &format!("{root}{path}"),
                get(([(header::CONTENT_TYPE, kind)], body)),
            )
        })
}
