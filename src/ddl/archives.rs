//! A policy names its archive table, so the name has to follow a rename.

use crate::base::error::Result;
use crate::catalog::{archive, status, triggers, Binding, Extension};
use crate::domain::policy::Policy;
use crate::pg::syscat::{self, Trigger};
use crate::pg::{text, xact, Oid};

pub struct Archiving {
    pub root: Oid,
    pub archive: Oid,
    name: Option<(String, String)>,
}

pub fn all(extension: Extension) -> Vec<Archiving> {
    let with_archive = |trigger: Trigger| {
        let options = Policy::parse(&text::decode(&trigger.argument)).ok()?.options;
        Some(Archiving { root: trigger.table, archive: archive::resolve(&options).ok()??, name: options.archive_table })
    };
    Trigger::of_function(extension.policy_trigger).into_iter().filter_map(with_archive).collect()
}

pub fn follow(extension: Extension, rename: impl FnOnce() -> Result<()>) -> Result<()> {
    let archives = all(extension);
    rename()?;
    xact::next_command();
    for Archiving { root, archive, name: old_name } in archives {
        let new_name = syscat::name_parts(archive);
        if new_name.is_none() || new_name == old_name {
            continue;
        }
        status::lock_for_change(root);
        if let Some(binding) = Binding::own(root)?.filter(|binding| binding.policy.options.archive_table == old_name) {
            let mut policy = Policy::clone(&binding.policy);
            policy.options.archive_table = new_name;
            triggers::store_policy(extension, root, &policy, &binding.column_names());
            status::update(extension, root, |_| {});
        }
    }
    Ok(())
}
