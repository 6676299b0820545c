//! The names that a path can start with.
//!
//! Text becomes a [`Root`] once, when an expression is compiled. Code that gives roots a meaning matches on
//! this enum, so the compiler shows where a new root needs one.

use std::fmt;

/// The kinds of step. Each has a section of the rule, and most have a root name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Section {
    Vars,
    Lookups,
    /// No expression can read a check.
    Checks,
    Calls,
    Children,
    Patches,
    /// A delete has no value, so this is no root name.
    Deletes,
}

impl Section {
    pub const ALL: [Self; 7] =
        [Self::Vars, Self::Lookups, Self::Checks, Self::Calls, Self::Children, Self::Patches, Self::Deletes];

    pub fn key(self) -> &'static str {
        match self {
            Self::Vars => "vars",
            Self::Lookups => "lookups",
            Self::Checks => "checks",
            Self::Calls => "calls",
            Self::Children => "children",
            Self::Patches => "patches",
            Self::Deletes => "deletes",
        }
    }

    /// Tells whether its steps bring in values from outside the rule and the parent.
    pub fn is_source(self) -> bool {
        match self {
            Self::Lookups | Self::Calls | Self::Children | Self::Patches => true,
            Self::Vars | Self::Checks | Self::Deletes => false,
        }
    }

    /// Tells whether the value of its steps is an object that they have written.
    pub fn writes_its_value(self) -> bool {
        match self {
            Self::Children | Self::Patches => true,
            Self::Vars | Self::Lookups | Self::Checks | Self::Calls | Self::Deletes => false,
        }
    }

    /// Tells whether its steps run only when something reads or names them.
    pub fn is_lazy(self) -> bool {
        match self {
            Self::Vars | Self::Lookups => true,
            Self::Checks | Self::Calls | Self::Children | Self::Patches | Self::Deletes => false,
        }
    }

    fn extent(self) -> Extent {
        match self {
            Self::Vars | Self::Lookups | Self::Calls | Self::Children | Self::Patches => Extent::Everywhere,
            Self::Checks => Extent::Steps,
            Self::Deletes => Extent::Local,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Root {
    Parent,
    Params,
    /// The next segment names a step of this section.
    Steps(Section),
    Deleting,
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

/// Lists the roots that have a meaning of their own, in the order in which messages name them.
fn built_in() -> impl Iterator<Item = Root> {
    use Root::*;
    let steps = Section::ALL.into_iter().filter(|section| section.extent() != Extent::Local).map(Steps);
    [Parent, Params]
        .into_iter()
        .chain(steps)
        .chain([Deleting, Now, Subject, Index, Ready, Waiting, Error, Wrote])
}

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
        built_in().find(|root| root.name() == name).unwrap_or_else(|| Self::Named(name.into()))
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Parent => "parent",
            Self::Params => "params",
            Self::Steps(section) => section.key(),
            Self::Deleting => "deleting",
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
            Parent | Params | Deleting => Extent::Everywhere,
            Steps(section) => section.extent(),
            Now | Subject | Index => Extent::Steps,
            Ready | Waiting | Error | Wrote | Named(_) => Extent::Local,
        }
    }

    /// Lists the roots that every expression can read.
    pub(super) fn globals() -> impl Iterator<Item = Self> {
        built_in().filter(Self::is_global)
    }

    pub fn is_global(&self) -> bool {
        self.extent() == Extent::Everywhere
    }

    /// Tells whether a step's `as` is barred from this name.
    pub fn is_reserved(&self) -> bool {
        self.extent() != Extent::Local
    }

    /// Returns the section of the step that the next segment names, if it names one.
    pub fn section(&self) -> Option<Section> {
        use Root::*;
        match self {
            Steps(section) => Some(*section),
            Wrote => Some(Section::Children),
            Parent | Params | Deleting | Now | Subject | Index | Ready | Waiting | Error | Named(_) => None,
        }
    }
}

impl fmt::Display for Root {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.name())
    }
}
