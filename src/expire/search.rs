//! Follows foreign keys from some expired rows, level by level, to what pins them and what has to go first.

use roaring::RoaringTreemap;
use rustc_hash::FxHashMap;

use super::judge::{Judge, Victim};
use super::references::{Reference, References};
use crate::base::time::Micros;
use crate::catalog::{family, health, status, Binding};
use crate::domain::course::Links;
use crate::domain::state::Reason;
use crate::engine::foreign_keys::children::Finder;
use crate::pg::syscat::OnDelete;
use crate::pg::tuple::{Row, Tid, Version};
use crate::pg::Oid;

/// Rows that would only go by a cascade are searched for what pins them, up to this many.
const MOST_CARRIED: usize = 100_000;

/// Whose rows may be deleted with those of one policy.
pub struct Mandate {
    root: Oid,
    now: Micros,
    /// The policy's owner has asked, so its own rows' protection has no say.
    erases: bool,
    /// The most rows a second that the caller deletes.
    rate: i64,
}

fn rate_of(leaf: &Binding) -> i64 {
    Some(leaf.policy.options.max_rows_per_second()).filter(|&rate| rate > 0).unwrap_or(i64::MAX)
}

impl Mandate {
    pub fn new(leaf: &Binding, now: Micros, erases: bool) -> Self {
        Self { root: leaf.root, now, erases, rate: if erases { i64::MAX } else { rate_of(leaf) } }
    }

    /// None unless the table's rows are being deleted: by this caller, or else by the reaper and no slower. So a cycle
    /// through several policies goes from the side of the lowest cap.
    pub(super) fn judge<'a>(&self, leaf: &'a Binding) -> Option<impl Fn(&Row) -> Option<Victim> + 'a> {
        let is_deleting = || {
            let is_open = |hours: Option<_>| {
                hours.is_none_or(|(hours, zone)| health::closed_for(&hours, &zone, self.now).is_none())
            };
            self.rate <= rate_of(leaf)
                && health::active_hours(&leaf.policy.options).is_ok_and(is_open)
                && status::lock_for_use(leaf.root, false)
                && Reason::of(&status::load(leaf.extension, leaf.root), &leaf.policy.rule).is_none()
        };
        let is_own = leaf.root == self.root;
        let may =
            leaf.check_stamps().is_ok() && !family::is_leaving(leaf.table, leaf.root) && (is_own || is_deleting());
        let (judge, erases) = (Judge::new(leaf, self.now), is_own && self.erases);
        may.then_some(move |row: &Row| if erases { judge.may_erase(row) } else { judge.may_delete(row) }.ok())
    }
}

/// Rows of chains that have been found to stay, so that the next rows of a chain need not follow it to its end again.
#[derive(Default)]
pub struct Pinned(FxHashMap<Oid, RoaringTreemap>);

impl Pinned {
    pub(super) fn insert(&mut self, row: Version) {
        self.0.entry(row.table()).or_default().insert(row.tid().0);
    }

    fn contains(&self, row: Version) -> bool {
        self.0.get(&row.table()).is_some_and(|places| places.contains(row.tid().0))
    }
}

/// A row that is to be deleted, or else one that only goes with its parent.
pub type Member = Result<Victim, Version>;

pub fn version_of(row: &Member) -> Version {
    row.map_or_else(|version| version, |victim| victim.version())
}

pub struct Found {
    /// Those that the search began with come first.
    pub rows: Vec<Member>,
    pub links: Links,
    /// The first constraint that has pinned a row.
    pub pinned_by: Option<Oid>,
}

pub fn from(leaf: &Binding, found: Vec<Victim>, references: &References, mandate: &Mandate, pinned: &Pinned) -> Found {
    let numbers = (0..).zip(&found).map(|(number, row)| ((leaf.table, row.tid()), number)).collect();
    let rows = found.into_iter().map(Ok).collect();
    let mut search = Search { references, rows, numbers, links: Links::default(), carried: 0, pinned_by: None };
    let (mut asked, mut judges) = (0, FxHashMap::default());
    Finder::with(|finder| {
        while asked < search.rows.len() {
            let level = std::mem::replace(&mut asked, search.rows.len()) as u32..search.rows.len() as u32;
            let (known, mut level): (Vec<u32>, Vec<u32>) = level.partition(|&row| pinned.contains(search.version(row)));
            search.links.pinned.extend(known);
            level.sort_by_key(|&row| search.version(row).table().to_u32());
            let tables: Vec<&[u32]> =
                level.chunk_by(|&a, &b| search.version(a).table() == search.version(b).table()).collect();
            for parents in tables {
                for reference in references.of(search.version(parents[0]).table()) {
                    let binding = reference.binding.as_deref();
                    let (hider, judge) = judges.entry(reference.child).or_insert_with(|| {
                        let judge = binding.filter(|_| reference.is_circular).and_then(|child| mandate.judge(child));
                        (binding.map(|child| Judge::new(child, mandate.now)), judge)
                    });
                    search.ask(finder, reference, parents, |row| {
                        (hider.as_ref().is_some_and(|it| it.is_hidden(row)), judge.as_ref().and_then(|it| it(row)))
                    });
                }
            }
        }
    });
    Found { rows: search.rows, links: search.links, pinned_by: search.pinned_by }
}

struct Search<'a> {
    references: &'a References,
    rows: Vec<Member>,
    numbers: FxHashMap<(Oid, Tid), u32>,
    links: Links,
    carried: usize,
    pinned_by: Option<Oid>,
}

impl Search<'_> {
    fn version(&self, row: u32) -> Version {
        version_of(&self.rows[row as usize])
    }

    /// `judge` says whether a child is hidden, and whether it may be deleted with its parent.
    fn ask(
        &mut self,
        finder: &mut Finder,
        reference: &Reference,
        parents: &[u32],
        judge: impl Fn(&Row) -> (bool, Option<Victim>),
    ) {
        let places: Vec<Tid> = parents.iter().map(|&row| self.version(row).tid()).collect();
        let leads_on = !self.references.of(reference.child).is_empty();
        finder.children(reference.constraint, reference.child, &places, |at, child| {
            // A hidden child is expired by whatever happens to its parent.
            let (is_hidden, victim) = judge(child);
            let goes_anyway = is_hidden || reference.action == OnDelete::Cascade;
            let row = match victim {
                Some(victim) if goes_anyway || reference.action == OnDelete::Refuse => Ok(victim),
                _ if goes_anyway && leads_on && self.carried < MOST_CARRIED => Err(child.version()),
                _ if goes_anyway || !reference.pins => return reference.pins || reference.is_circular,
                _ => {
                    self.links.pinned.push(parents[at]);
                    self.pinned_by.get_or_insert(reference.constraint);
                    return false;
                }
            };
            let number = *self.numbers.entry((reference.child, child.tid())).or_insert_with(|| {
                self.carried += usize::from(row.is_err());
                self.rows.push(row);
                self.rows.len() as u32 - 1
            });
            self.links.pairs.push((parents[at], number));
            true
        });
    }
}
