//! The arguments of the `http` connector.

use crate::rule::keys::{Key, Shape};

const METHODS: &[&str] = &["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

pub const KEYS: &[Key] = &[
    Key::required("url", Shape::Text, "An http:// or https:// URL."),
    Key::optional("method", Shape::OneOf(METHODS), "POST by default when there is a body, otherwise GET."),
    Key::optional("query", Shape::Map(&Shape::Any), "Escaped and added to the URL; a list repeats its name."),
    Key::optional("headers", Shape::Map(&Shape::Text), "Request headers."),
    Key::optional("secretHeaders", Shape::Map(&Shape::Text), "Request headers that hold credentials.")
        .secret(),
    Key::optional("json", Shape::Any, "A body, sent as JSON."),
    Key::optional("form", Shape::Map(&Shape::Any), "A body, sent as a form; a list repeats its name."),
    Key::optional("text", Shape::Text, "A body, sent as it is."),
    Key::optional("basicAuth", Shape::Fields(BASIC_AUTH), "HTTP Basic authentication."),
    Key::optional("bearerToken", Shape::Text, "Sent as `Authorization: Bearer`.").secret(),
    Key::optional(
        "allPages",
        Shape::Boolean,
        "Follow the Link header, and join the pages. With false, the first page is the whole answer.",
    ),
    Key::optional("pages", Shape::Fields(PAGES), "How to follow the pages of a list. It implies `allPages`."),
    Key::optional("tls", Shape::Fields(TLS), "Certificates for an https:// URL."),
];

const PAGES: &[Key] = &[
    Key::optional(
        "items",
        Shape::Text,
        "Where the list is in the body, as in `data.items`. By default it is the body.",
    ),
    Key::optional(
        "cursor",
        Shape::Text,
        "Where the body names the next page. By default the Link header does.",
    ),
    Key::optional(
        "parameter",
        Shape::Text,
        "The query parameter that takes the cursor. By default the cursor is a URL.",
    ),
    Key::optional("limit", Shape::Integer, "The most pages to read. A longer list is an error. Default 100."),
];

const BASIC_AUTH: &[Key] = &[
    Key::required("username", Shape::Text, "The user's name."),
    Key::optional("password", Shape::Text, "The user's password.").secret(),
];

const TLS: &[Key] = &[
    Key::optional("ca", Shape::Text, "PEM certificates to trust in place of the system's."),
    Key::optional("certificate", Shape::Text, "A PEM client certificate, followed by its chain."),
    Key::optional("key", Shape::Text, "The PEM private key of the client certificate.").secret(),
];
