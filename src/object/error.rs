//! A failed request to the API server, sorted by what the caller should do about it.

use super::Kind;

const UNAUTHORIZED: &str = "Unauthorized";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    NotFound,
    /// The kind is not installed.
    NotServed,
    /// The kind is served, but at other versions. Its objects exist, and cannot be read.
    VersionNotServed,
    /// The object is not the one that was read: plan again.
    Conflict,
    /// A watch's version is too old: list again.
    Expired,
    Forbidden,
    /// A create was refused because the namespace is being deleted.
    NamespaceTerminating,
    Invalid,
    /// A server-side apply has a field that the kind lacks, or a value of the wrong type. This is not `Invalid`,
    /// since a create may drop such a field, and the refusal would then pass for `Immutable`.
    SchemaMismatch,
    /// A write was refused, although the same manifest would do once an old object is gone.
    Immutable,
    /// The server could not be reached, or failed in a way that may pass by itself.
    Unavailable,
    /// The server answered, but not with the JSON that was expected.
    Malformed,
    /// The fault is in this process or its host, such as a panic or a lack of randomness.
    Internal,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    pub class: ErrorClass,
    /// The reason is in CamelCase, and so is fit for a condition.
    pub reason: String,
    /// The message may echo submitted values, so it is masked before it is shown.
    pub message: String,
    /// The fields that the server objected to.
    pub fields: Vec<String>,
}

impl ApiError {
    pub fn new(class: ErrorClass, message: impl Into<String>) -> Self {
        let reason = match class {
            ErrorClass::NotServed => "KindNotServed".into(),
            // Rules can test for a reason, and these three give them nothing to tell apart.
            ErrorClass::Unavailable | ErrorClass::Malformed | ErrorClass::Internal => "Unavailable".into(),
            ErrorClass::SchemaMismatch => "Invalid".into(),
            other => format!("{other:?}"),
        };
        Self { class, reason, message: message.into(), fields: Vec::new() }
    }

    pub fn unavailable(cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorClass::Unavailable, cause.to_string())
    }

    pub fn malformed(cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorClass::Malformed, cause.to_string())
    }

    pub fn internal(cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorClass::Internal, cause.to_string())
    }

    /// The credentials do not work. That says nothing about an object, and passes once they are replaced.
    pub fn unauthorized(cause: impl std::fmt::Display) -> Self {
        Self { reason: UNAUTHORIZED.into(), ..Self::unavailable(cause) }
    }

    pub fn is_unauthorized(&self) -> bool {
        self.reason == UNAUTHORIZED
    }

    pub fn denial(&self) -> Option<&str> {
        denial(&self.reason, &self.message)
    }

    /// Words it for the user whose credentials have made the request.
    pub fn told_to_user(&self) -> String {
        self.denial().map_or_else(|| self.message.clone(), |denial| format!("you {denial}"))
    }

    /// Whether the request got no usable answer, so that the error says nothing about the object or the rule.
    pub fn is_inconclusive(&self) -> bool {
        use ErrorClass::{Expired, Internal, Malformed, Unavailable};
        matches!(self.class, Unavailable | Expired | Malformed | Internal)
    }

    /// Tells whether the kind is missing at this version, be it served at another or not.
    pub fn is_not_served(&self) -> bool {
        matches!(self.class, ErrorClass::NotServed | ErrorClass::VersionNotServed)
    }

    pub fn not_served(kind: &Kind) -> Self {
        Self::new(ErrorClass::NotServed, format!("the cluster does not serve {kind}: install its CRD"))
    }
}

/// Returns the permission that was lacking, in the authoriser's words: `cannot get resource "pods" in API group ""`. Admission
/// says `Forbidden` too, and only the text tells the two apart.
pub fn denial<'m>(reason: &str, message: &'m str) -> Option<&'m str> {
    let (_, user) = message.split_once("forbidden: User \"").filter(|_| reason == "Forbidden")?;
    let words = &user[user.find("\" cannot ")? + 2..];
    words.match_indices('"').nth(3).map(|(end, _)| &words[..=end])
}
