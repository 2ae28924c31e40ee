//! The foreign keys that decide whether a table's expired rows can go, and with which others.

use std::collections::hash_map::Entry;
use std::rc::Rc;

use petgraph::graphmap::DiGraphMap;
use petgraph::visit::{Dfs, Reversed, Walker};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::base::error::{Code, Error, Result};
use crate::catalog::{family, Binding};
use crate::pg::lock::{self, Mode};
use crate::pg::syscat::{self, Class, ForeignKey, OnDelete, Trigger};
use crate::pg::Oid;

/// A foreign key, from one table that stores its rows.
pub struct Reference {
    pub constraint: Oid,
    pub child: Oid,
    pub action: OnDelete,
    /// The child's policy, if it has one that can be read.
    pub binding: Option<Rc<Binding>>,
    /// A child that stays is sure to fail its parent's deletion: no trigger or cascade can remove it in time.
    pub pins: bool,
    /// References lead from the child back to the policy's own tables, so its rows may not be able to go by themselves.
    pub is_circular: bool,
}

/// Those that can matter, under the table that they refer to.
#[derive(Default)]
pub struct References(FxHashMap<Oid, Vec<Reference>>);

/// An RI trigger's name begins with this. AFTER triggers fire in the order of their names.
const RI_NAME: &[u8] = b"RI_ConstraintTrigger";

impl References {
    /// Without `waits` it fails if a table that refers to this one is locked, rather than have each row find that out.
    pub fn to(leaf: &Binding, waits: bool) -> Result<Self> {
        let (mut all, mut tables, mut users) = (Self::default(), vec![leaf.table], Vec::new());
        let (mut graph, mut cascaded, mut deferred) =
            (DiGraphMap::<u32, ()>::new(), FxHashSet::default(), FxHashSet::default());
        while let Some(table) = tables.pop() {
            let Entry::Vacant(entry) = all.0.entry(table) else { continue };
            let references = entry.insert(Vec::new());
            for trigger in
                Trigger::of_table(table).into_iter().filter(|trigger| trigger.on_delete() && trigger.fires_at_origin())
            {
                let key = trigger.referential_action().zip(ForeignKey::of(trigger.constraint));
                let Some((action, key)) = key.filter(|(_, key)| key.parent == table) else {
                    users.extend((!trigger.is_internal).then_some(trigger));
                    continue;
                };
                let mode = if action == OnDelete::Refuse { Mode::RowShare } else { Mode::RowExclusive };
                if !waits && table == leaf.table && !lock::try_table(key.child, mode) {
                    let message = format!("table \"{}\", which refers to it, is locked", syscat::name(key.child));
                    return Err(Error::new(Code::LOCKED, message));
                }
                deferred.extend(trigger.is_deferred.then_some(trigger.constraint));
                for child in stores_of(key.child) {
                    // A policy that cannot be read deletes nothing, so its rows count as live.
                    let binding = Binding::of(child).unwrap_or(None);
                    cascaded.extend((action == OnDelete::Cascade).then_some(child));
                    tables.extend((action == OnDelete::Cascade || binding.is_some()).then_some(child));
                    graph.add_edge(table.into(), child.into(), ());
                    let constraint = trigger.constraint;
                    references.push(Reference { constraint, child, action, binding, pins: false, is_circular: false });
                }
            }
        }

        let is_own = |reference: &&Reference| reference.binding.as_ref().is_some_and(|child| child.root == leaf.root);
        let circular = leading_to(&graph, all.0.values().flatten().filter(is_own).map(|reference| reference.child));
        let are_late = users.iter().all(|trigger| !trigger.is_before() && trigger.name.as_slice() > RI_NAME);
        let mut sources = Vec::new();
        for (&table, reference) in all.0.iter_mut().flat_map(|(table, all)| all.iter_mut().map(move |it| (table, it))) {
            let is_checked_first = are_late && table == leaf.table && !deferred.contains(&reference.constraint);
            reference.pins = reference.action == OnDelete::Refuse
                && !cascaded.contains(&reference.child)
                && (users.is_empty() || is_checked_first);
            reference.is_circular = reference.binding.is_some() && circular.contains(&reference.child);
            sources.extend((reference.pins || reference.is_circular).then_some(table));
        }
        let useful = leading_to(&graph, sources);
        all.0.retain(|_, references| {
            references.retain(|reference| reference.pins || reference.is_circular || useful.contains(&reference.child));
            !references.is_empty()
        });
        Ok(all)
    }

    pub fn of(&self, table: Oid) -> &[Reference] {
        self.0.get(&table).map_or(&[], Vec::as_slice)
    }
}

/// An RI query reads a partitioned table's partitions, and no inheritance child.
fn stores_of(table: Oid) -> Vec<Oid> {
    let is_partitioned = Class::of(table).is_some_and(Class::is_partitioned);
    let tables = if is_partitioned { family::attached_members(table) } else { vec![table] };
    tables.into_iter().filter(|&table| Class::of(table).is_some_and(Class::holds_rows)).collect()
}

/// The tables from which references lead to any of `targets`, and those themselves.
fn leading_to(graph: &DiGraphMap<u32, ()>, targets: impl IntoIterator<Item = Oid>) -> FxHashSet<Oid> {
    let mut search = Dfs::empty(Reversed(graph));
    search.stack.extend(targets.into_iter().map(u32::from));
    search.iter(Reversed(graph)).map(Oid::from).collect()
}
