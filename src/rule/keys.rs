//! Tables that describe the keys of a rule file. The loader checks files against them and the JSON
//! Schema is generated from them, so the two cannot disagree.

/// One key of a map in a rule file.
#[derive(Debug)]
pub struct Key {
    pub name: &'static str,
    pub shape: Shape,
    pub required: bool,
    /// Holds a credential, which is masked wherever it could show.
    pub secret: bool,
    /// Editors show this one sentence.
    pub doc: &'static str,
}

/// What a key holds. In a connector's arguments, a template may stand in for any of these.
#[derive(Debug)]
pub enum Shape {
    Any,
    Text,
    Boolean,
    Integer,
    /// A duration is in Go's spelling, such as `1m30s`.
    Duration,
    /// A test is `true`, `false` or a JSONPath filter expression.
    Test,
    OneOf(&'static [&'static str]),
    List(&'static Shape),
    /// The keys are free, and the values have one shape.
    Map(&'static Shape),
    Fields(&'static [Key]),
    /// The map may have these keys, and any others.
    Open(&'static [Key]),
}

impl Key {
    pub const fn optional(name: &'static str, shape: Shape, doc: &'static str) -> Self {
        Self { name, shape, required: false, secret: false, doc }
    }

    pub const fn required(name: &'static str, shape: Shape, doc: &'static str) -> Self {
        Self { name, shape, required: true, secret: false, doc }
    }

    pub const fn secret(self) -> Self {
        Self { secret: true, ..self }
    }
}
