//! The names that a path can start with.
//!
//! Text becomes a [`Root`] once, when an expression is compiled. Code that gives roots a meaning matches on
//! this enum, so the compiler shows where a new root needs one.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    Parent,
    Params,
    Vars,
    Lookups,
    Children,
    Calls,
    /// Only a rule that has patches knows this name. Others may use it for their own elements.
    Patches,
    Deleting,
    /// No expression can read a check.
    Checks,
    /// A test can compare the clock with a time, and nothing else can read it.
    Now,
    /// This is `self`: the value that a test is about, or the live object that a template is for.
    Subject,
    Index,
    Ready,
    Waiting,
    Error,
    Wrote,
    /// The rule's author chose this name, as with `as`.
    Named(String),
}

/// Messages list the roots in this order.
static BUILT_IN: [Root; 15] = {
    use Root::*;
    [
        Parent, Params, Vars, Lookups, Children, Calls, Deleting, Checks, Now, Subject, Index, Ready,
        Waiting, Error, Wrote,
    ]
};

/// Where a root has a meaning.
#[derive(PartialEq, Eq)]
enum Extent {
    Everywhere,
    /// It has a meaning in some parts of a step, so an element cannot take its name.
    Steps,
    /// Only the place that binds it knows it.
    Local,
}

impl Root {
    pub fn of(name: &str) -> Self {
        BUILT_IN.iter().find(|root| root.name() == name).cloned().unwrap_or_else(|| Self::Named(name.into()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Parent => "parent",
            Self::Params => "params",
            Self::Vars => "vars",
            Self::Lookups => "lookups",
            Self::Children => "children",
            Self::Calls => "calls",
            Self::Patches => "patches",
            Self::Deleting => "deleting",
            Self::Checks => "checks",
            Self::Now => "now",
            Self::Subject => "self",
            Self::Index => "index",
            Self::Ready => "ready",
            Self::Waiting => "waiting",
            Self::Error => "error",
            Self::Wrote => "wrote",
            Self::Named(name) => name,
        }
    }

    fn extent(&self) -> Extent {
        use Root::*;
        match self {
            Parent | Params | Vars | Lookups | Children | Calls | Patches | Deleting => Extent::Everywhere,
            Checks | Now | Subject | Index => Extent::Steps,
            Ready | Waiting | Error | Wrote | Named(_) => Extent::Local,
        }
    }

    /// Lists the roots that every expression can read.
    pub(super) fn globals<'a>() -> impl Iterator<Item = &'a Self> {
        BUILT_IN.iter().filter(|root| root.is_global())
    }

    pub(super) fn is_global(&self) -> bool {
        self.extent() == Extent::Everywhere
    }

    /// Tells whether a step's `as` is barred from this name.
    pub fn is_reserved(&self) -> bool {
        self.extent() != Extent::Local
    }

    /// Tells whether the segment after this root names a step.
    pub(super) fn holds_steps(&self) -> bool {
        use Root::*;
        match self {
            Vars | Lookups | Children | Calls | Patches | Checks | Wrote => true,
            Parent | Params | Deleting | Now | Subject | Index | Ready | Waiting | Error | Named(_) => false,
        }
    }
}

impl fmt::Display for Root {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
