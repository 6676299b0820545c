//! Keeps a store up to date: list, watch, and start over when the server says so.

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};
use tokio::sync::Notify;

use super::{Role, Shared};
use crate::cluster::header::Header;
use crate::cluster::stream::Detail;
use crate::cluster::{Cluster, Url, back_off};
use crate::object::tracking::RULE_LABEL;
use crate::object::{ApiError, ErrorClass, revision};

pub async fn follow(cluster: Arc<Cluster>, store: Arc<Shared>) {
    let mut failures = 0;
    loop {
        let error = tokio::select! {
            biased;
            () = store.relist.notified() => continue,
            Err(error) = list_and_watch(&cluster, &store, &mut failures) => error,
        };
        failures += 1;
        let Err(error) = cluster.explain_absence::<Infallible>(&store.kind, Err(error)).await;
        if error.is_not_served() {
            store.contents.lock().clear();
        }
        // What was listed stays usable through a passing fault, since every write is guarded.
        let is_transient = matches!(error.class, ErrorClass::Expired | ErrorClass::Unavailable);
        if !(is_transient && *store.health.borrow() == Some(Ok(()))) {
            store.health.send_replace(Some(Err(error)));
        }
        tokio::time::sleep(back_off(failures, Duration::from_millis(50), Duration::from_secs(4))).await;
    }
}

async fn list_and_watch(
    cluster: &Cluster,
    store: &Shared,
    failures: &mut u32,
) -> Result<Infallible, ApiError> {
    let info = cluster.kind(&store.kind).await?;
    let selector = match store.role {
        // Rules' own selectors are applied here, not by the server: a parent that leaves one may still hold our finalizer.
        Role::Parents => cluster.options.shard.as_deref().unwrap_or_default(),
        Role::Children => RULE_LABEL,
    };
    let scopes = cluster.scopes(&info);
    let url = |scope: &str| Url::collection(&store.kind, &info, scope).with("labelSelector", selector);
    let versions = try_join_all(scopes.iter().map(|scope| list(cluster, store, scope, url(scope)))).await;
    let versions = versions.inspect_err(|error| cluster.doubt_kind(&store.kind, error))?;
    // A list that works proves little if the watch after it is refused, so recovery waits for that too.
    let was_failed = matches!(*store.health.borrow(), Some(Err(_)));
    let accepted: Vec<Notify> = scopes.iter().map(|_| Notify::new()).collect();
    let watches = scopes.iter().zip(versions).zip(&accepted).map(|((scope, version), accepted)| {
        cluster.keep_watching(
            &store.kind,
            url(scope),
            Detail::Whole,
            version,
            accepted,
            |header, json, is_deleted| {
                store.contents.lock().watched(scope, header, json, is_deleted);
            },
        )
    });
    let healthy = async {
        if was_failed {
            join_all(accepted.iter().map(Notify::notified)).await;
        }
        store.health.send_replace(Some(Ok(())));
        if was_failed {
            store.contents.lock().recovered();
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        *failures = 0;
        std::future::pending().await
    };
    tokio::select! {
        Err(error) = try_join_all(watches) => Err(error),
        never = healthy => Ok(never),
    }
}

async fn list(cluster: &Cluster, store: &Shared, scope: &str, url: Url) -> Result<String, ApiError> {
    let mut present = HashSet::new();
    let take = |json: &[u8]| {
        let header = Header::parse(json)?;
        present.insert(header.name());
        store.contents.lock().listed(&header, json);
        Ok(())
    };
    let version = cluster.api.list(&url, Detail::Whole, take).await?;
    store.contents.lock().list_ended(scope, revision(&version), &present);
    Ok(version)
}
