//! What can go wrong with a sandbox. Each message is complete in itself.

use std::fmt::Display;
use std::process::ExitStatus;

pub(super) type Result<T> = std::result::Result<T, Error>;

/// Why a sandbox did not start or do as asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The programs are not on this machine, and could not be installed.
    #[error(
        "the sandbox needs {missing}, and could not install them:\n{reasons}\n\
         Put them on PATH, or in a folder named by KUBEBUILDER_ASSETS. \
         conda-forge has them, in the packages `etcd` and `kubernetes-server`."
    )]
    NotInstalled { missing: String, reasons: String },
    /// Another process took the API server's port.
    #[error("another process took port {0} from the sandbox's API server; try again")]
    PortTaken(u16),
    /// A program ended by itself.
    #[error("{program} ended ({status}). The end of its log:\n{log}")]
    Exited { program: &'static str, status: ExitStatus, log: String },
    /// A program runs but does not answer.
    #[error("{program} did not get ready in time. The end of its log:\n{log}")]
    NotReady { program: &'static str, log: String },
    /// Any other step failed.
    #[error("cannot {step}: {cause}")]
    Failed { step: String, cause: String },
}

impl Error {
    pub(super) fn failed(step: impl Display, cause: impl Display) -> Self {
        Self::Failed { step: step.to_string(), cause: cause.to_string() }
    }
}

/// Names the step that an error interrupted.
pub(super) trait Context<T> {
    fn context(self, step: impl Display) -> Result<T>;
}

impl<T, E: std::error::Error> Context<T> for std::result::Result<T, E> {
    fn context(self, step: impl Display) -> Result<T> {
        self.map_err(|error| {
            let mut cause = error.to_string();
            for source in std::iter::successors(error.source(), |source| source.source()) {
                let text = source.to_string();
                if !cause.contains(&text) {
                    cause = format!("{cause}: {text}");
                }
            }
            Error::failed(step, cause)
        })
    }
}
