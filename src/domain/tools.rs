//! The tools that copy, move, restore or replicate tables, each with the sign that it is known by.
//!
//! A hidden row is absent for an application, and stored for these. Most signs can be imitated, so what a sign grants is
//! limited to what the role has anyway: `copies` says how for each grant.

use std::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    /// `ttl.copying` is on.
    Setting,
    /// A read-only transaction with one snapshot, no search path and no synchronized scans.
    DumpSettings,
    /// No search path and no check of function bodies, as every dump's script begins.
    RestoreSettings,
    /// The transaction has taken another's snapshot with SET TRANSACTION SNAPSHOT.
    ImportedSnapshot,
    /// The same, and the snapshot is that of a replication slot. Its changes are going to be applied to the copy.
    SlotSnapshot,
    /// A connection with `replication=database`.
    ReplicationConnection,
    /// A subscription's worker, or a session that has a replication origin and the replica role.
    AppliesChanges,
    /// `application_name` begins with this.
    Application(&'static CStr),
    /// The statement begins as one of the tool's does, and its extension, if it has one, is installed.
    Statement { extension: Option<&'static CStr>, begins: &'static CStr },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// COPY TO gets stored rows.
    CopyOut,
    /// A cursor does.
    Cursor,
    /// Any query does.
    Query,
    /// One statement deletes rows and inserts them elsewhere. It takes stored rows, and they keep their stamps.
    Move,
    /// INSERT and COPY FROM keep the stamps that they bring, and may refer to expired parents.
    Load,
    /// A row that another server wrote keeps its stamp.
    Replicate,
}

pub struct Tool {
    /// For the manual, which a test holds to this table.
    #[cfg_attr(not(test), expect(dead_code))]
    pub name: &'static str,
    pub sign: Sign,
    pub grants: &'static [Grant],
}

const fn tool(name: &'static str, sign: Sign, grants: &'static [Grant]) -> Tool {
    Tool { name, sign, grants }
}

const fn statement(extension: &'static CStr, begins: &'static CStr) -> Sign {
    Sign::Statement { extension: Some(extension), begins }
}

const READS: &[Grant] = &[Grant::CopyOut, Grant::Cursor, Grant::Query];
const READS_AND_LOADS: &[Grant] = &[Grant::CopyOut, Grant::Cursor, Grant::Query, Grant::Load];

/// CLUSTER, VACUUM FULL and pglogical's row filters read pages without a plan, and so need no line here.
pub const TOOLS: [Tool; 15] = [
    tool("pg_dump", Sign::DumpSettings, &[Grant::CopyOut, Grant::Cursor]),
    tool("pg_restore", Sign::RestoreSettings, &[Grant::Load]),
    tool("pg_repack", statement(c"pg_repack", c"INSERT INTO repack.table_"), &[Grant::Query]),
    tool("pgcopydb", Sign::ImportedSnapshot, &[Grant::CopyOut]),
    tool("pgcopydb", Sign::Application(c"pgcopydb"), READS_AND_LOADS),
    // It splits a table between the least and the greatest key.
    tool("pgcopydb", Sign::Statement { extension: None, begins: c" with  t(min, max, parts) as " }, &[Grant::Query]),
    tool("pgloader", Sign::Application(c"pgloader"), READS_AND_LOADS),
    tool("pg_partman", statement(c"pg_partman", c"WITH partition_data AS ("), &[Grant::Move]),
    tool("pg_partman", statement(c"pg_partman", c"WITH move_data AS ("), &[Grant::Move]),
    tool("subscription", Sign::ReplicationConnection, READS),
    tool("subscription", Sign::AppliesChanges, &[Grant::Replicate]),
    tool("pglogical", Sign::ImportedSnapshot, &[Grant::CopyOut]),
    tool("pglogical", Sign::AppliesChanges, &[Grant::Replicate]),
    tool("decoding slot", Sign::SlotSnapshot, READS),
    tool("Any other", Sign::Setting, READS_AND_LOADS),
];

/// Whether a tool that has this grant shows its sign.
#[inline(always)]
pub fn is_granted(grant: Grant, shows: impl Fn(Sign) -> bool) -> bool {
    TOOLS.iter().any(|tool| tool.grants.contains(&grant) && shows(tool.sign))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_has_a_row_for_each_tool() {
        let manual = include_str!("../../docs/copies.md");
        let first_cells: Vec<&str> =
            manual.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next()).collect();
        for tool in super::TOOLS {
            assert!(first_cells.iter().any(|cell| cell.contains(tool.name)), "{}", tool.name);
        }
    }
}
