//! What the commands have in common that search a cluster for a rule's traces, and may not have the rule.

use super::Exit;
use crate::cluster::Cluster;
use crate::object::{Kind, KindInfo};

/// The kinds to search, and the API versions that gave no answer. `wanted` is the value of `--kind`.
pub async fn kinds(
    cluster: &Cluster,
    wanted: Option<&str>,
    namespaces: &[String],
) -> Result<(Vec<(Kind, KindInfo)>, Vec<String>), Exit> {
    let (mut kinds, silent) = cluster.writable_kinds().await.map_err(Exit::trouble)?;
    let Some(wanted) = wanted else {
        // Events are many, and nobody's parents or children.
        kinds.retain(|(kind, info)| kind.name() != "Event" && (info.namespaced || namespaces.is_empty()));
        return Ok((kinds, silent));
    };
    let (name, group) = wanted.split_once('.').map_or((wanted, None), |(name, group)| (name, Some(group)));
    kinds.retain(|(kind, info)| {
        (kind.name().eq_ignore_ascii_case(name) || info.plural == name)
            && group.is_none_or(|group| group == kind.group())
    });
    if kinds.is_empty() {
        return Err(Exit::Trouble(format!(
            "the cluster serves no kind `{wanted}`: see `kubectl api-resources`"
        )));
    }
    Ok((kinds, Vec::new()))
}
