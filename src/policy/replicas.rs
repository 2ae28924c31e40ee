//! A subscriber must not delete by its own clock: a renewal may still be on its way from the publisher.

use crate::base::error::Result;
use crate::catalog::{family, status, Binding, Extension};
use crate::domain::status::Pause;
use crate::pg::utility::Utility;
use crate::pg::{identity, sql, xact, Oid};

/// The policies whose tables a subscription writes, once for each subscription and table.
fn subscribed() -> Vec<(String, Oid)> {
    let entries = identity::as_system(|| {
        xact::with_latest_snapshot(|| sql::run("SELECT srrelid || ' ' || srsubid FROM pg_subscription_rel"))
    });
    let policies = entries.into_iter().flat_map(|entry| {
        let table = entry.split(' ').next().and_then(|oid| oid.parse::<u32>().ok()).unwrap_or(0);
        let mut roots: Vec<Oid> = family::members(table.into())
            .into_iter()
            .filter_map(|member| Some(Binding::of(member).ok()??.root))
            .collect();
        roots.dedup();
        roots.into_iter().map(move |root| (entry.clone(), root))
    });
    policies.collect()
}

pub fn writes(root: Oid) -> bool {
    subscribed().iter().any(|entry| entry.1 == root)
}

/// Pauses the policies that the statement puts under a subscription.
pub fn run(extension: Extension, utility: Utility) -> Result<()> {
    let before: rustc_hash::FxHashSet<_> = subscribed().into_iter().collect();
    utility.run();
    for (_, root) in subscribed().into_iter().filter(|entry| !before.contains(entry)) {
        status::update(extension, root, |status| status.paused = Some(Pause::Subscribed));
    }
    Ok(())
}
