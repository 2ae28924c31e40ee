//! The order in which found rows are deleted: a row after those that refer to it, and a cycle in one piece.
//!
//! Rows are numbered. The *seeds* come first, and are those that a scan has found. The others were reached from them.

use std::ops::Range;

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use petgraph::visit::DfsPostOrder;
use petgraph::Direction;

use super::aside::Obstacle;
use crate::base::plain::plain;

/// A failed transaction does not say which row failed it. So groups shrink when they fail, and grow when they do not.
#[derive(Clone, Copy, Debug, Default)]
pub struct Narrowing {
    /// 0 is no limit.
    group: u32,
}

plain!(Narrowing { group });

impl Narrowing {
    pub fn limit(self, rows: usize) -> usize {
        if self.group == 0 {
            rows
        } else {
            rows.min(self.group as usize)
        }
    }

    pub fn failed(&mut self, rows: usize) {
        self.group = (self.limit(rows) / 4).max(1) as u32;
    }

    pub fn succeeded(&mut self, rows: usize) {
        if rows > 0 {
            self.group = self.group.checked_mul(2).unwrap_or(0);
        }
    }
}

/// Which rows have to stay after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    None,
    Group(Obstacle),
    All(Obstacle),
}

/// What foreign keys say about some rows.
#[derive(Default)]
pub struct Links {
    /// A row, and one that refers to it.
    pub pairs: Vec<(u32, u32)>,
    /// The rows that one which stays refers to.
    pub pinned: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    Settled,
    Kept(Obstacle),
}

pub struct Queue {
    /// Empty if no row refers to another.
    graph: DiGraph<(), ()>,
    states: Vec<State>,
    /// The rows to delete, each with whether a group may end after it.
    order: Vec<(u32, bool)>,
    group: Range<usize>,
    /// The seeds that `take_kept` has yet to pass.
    seeds: Range<u32>,
}

impl Queue {
    /// `is_ours` is false for a row that only goes with its parent.
    pub fn new(seeds: u32, rows: u32, links: &Links, is_ours: impl Fn(u32) -> bool) -> Self {
        let (graph, states) = (DiGraph::from_edges(&links.pairs), vec![State::Open; rows as usize]);
        let mut queue = Self { graph, states, order: Vec::new(), group: 0..0, seeds: 0..seeds };
        while !links.pairs.is_empty() && queue.graph.node_count() < rows as usize {
            queue.graph.add_node(());
        }
        links.pinned.iter().for_each(|&row| queue.keep(row, Obstacle::Refused));
        let open = (0..seeds).filter(|&seed| queue.states[seed as usize] == State::Open);
        queue.order = if links.pairs.is_empty() {
            open.map(|seed| (seed, true)).collect()
        } else {
            children_first(&queue.graph, open, is_ours)
        };
        queue
    }

    /// At most `most` rows, unless the first cannot go without more. They are the group until the next call.
    pub fn next_group(&mut self, most: usize) -> Vec<u32> {
        let is_open = |entry: &(u32, bool)| self.states[entry.0 as usize] == State::Open;
        let start =
            self.group.start + self.order[self.group.start..].iter().take_while(|entry| !is_open(entry)).count();
        let (mut rows, mut taken, mut end) = (Vec::with_capacity(most.min(self.order.len())), 0, start);
        for (after, entry) in (start + 1..).zip(&self.order[start..]) {
            if taken > 0 && rows.len() >= most {
                break;
            }
            if is_open(entry) {
                rows.push(entry.0);
            }
            if entry.1 {
                (taken, end) = (rows.len(), after);
            }
        }
        rows.truncate(taken);
        self.group = start..end;
        rows
    }

    /// If not, groups come in the order of the seeds.
    pub fn has_links(&self) -> bool {
        self.graph.edge_count() > 0
    }

    fn open_in(&self, entries: Range<usize>) -> impl Iterator<Item = (u32, bool)> + '_ {
        self.order[entries].iter().copied().filter(|entry| self.states[entry.0 as usize] == State::Open)
    }

    pub fn is_group_indivisible(&self) -> bool {
        self.open_in(self.group.clone()).filter(|entry| entry.1).nth(1).is_none()
    }

    /// The row is gone, or no longer expired.
    #[inline]
    pub fn settle(&mut self, row: u32) {
        self.states[row as usize] = State::Settled;
    }

    /// The row stays, and so do all that wait for it.
    pub fn keep(&mut self, row: u32, obstacle: Obstacle) {
        let (mut waiting, mut next) = (Vec::new(), Some(row));
        while let Some(row) = next {
            if self.states[row as usize] == State::Open {
                self.states[row as usize] = State::Kept(obstacle);
                let parents = self.graph.neighbors_directed(row.into(), Direction::Incoming);
                waiting.extend(parents.map(|parent| parent.index() as u32));
            }
            next = waiting.pop();
        }
    }

    pub fn apply(&mut self, verdict: Verdict) {
        match verdict {
            Verdict::None => {}
            Verdict::Group(obstacle) => self.group.clone().for_each(|at| self.keep(self.order[at].0, obstacle)),
            Verdict::All(obstacle) => self.seeds.clone().for_each(|seed| self.keep(seed, obstacle)),
        }
    }

    /// Passes the seeds that have been dealt with, up to the first that has not, and returns those that stay.
    pub fn take_kept(&mut self) -> Vec<(u32, Obstacle)> {
        let mut kept = Vec::new();
        while let Some(seed) = self.first_open() {
            match self.states[seed as usize] {
                State::Open => break,
                State::Settled => {}
                State::Kept(obstacle) => kept.push((seed, obstacle)),
            }
            self.seeds.start += 1;
        }
        kept
    }

    /// The first seed that `take_kept` has not passed.
    pub fn first_open(&self) -> Option<u32> {
        self.seeds.clone().next()
    }

    /// The rows that stay and refer to another, or are referred to.
    pub fn kept_in_chains(&self) -> impl Iterator<Item = u32> + '_ {
        let rows = self.graph.node_indices().filter(|&row| self.graph.neighbors_undirected(row).next().is_some());
        rows.filter(|row| matches!(self.states[row.index()], State::Kept(_))).map(|row| row.index() as u32)
    }
}

/// Each seed comes as early as it can, so that a pass gets on even if its worker does not last.
fn children_first(
    graph: &DiGraph<(), ()>,
    seeds: impl Iterator<Item = u32>,
    is_ours: impl Fn(u32) -> bool,
) -> Vec<(u32, bool)> {
    let mut cycles: Vec<(usize, Vec<NodeIndex>)> =
        kosaraju_scc(graph).into_iter().filter(|rows| rows.len() > 1).map(|rows| (rows.len(), rows)).collect();
    let mut cycle_of = vec![u32::MAX; graph.node_count()];
    for (number, (_, rows)) in (0..).zip(&cycles) {
        rows.iter().for_each(|row| cycle_of[row.index()] = number);
    }

    let (mut order, mut search) = (Vec::new(), DfsPostOrder::empty(graph));
    for seed in seeds {
        search.move_to(seed.into());
        while let Some(row) = search.next(graph) {
            let together = match cycles.get_mut(cycle_of[row.index()] as usize) {
                None => std::slice::from_ref(&row),
                Some((1, rows)) => rows,
                Some((unfinished, _)) => {
                    *unfinished -= 1;
                    continue;
                }
            };
            order.extend(together.iter().map(|row| (row.index() as u32, false)).filter(|entry| is_ours(entry.0)));
            order.last_mut().into_iter().for_each(|last| last.1 = true);
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_rows_go_after_those_that_refer_to_them_unless_they_wait_for_one_that_stays() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let rows = random.u32(1..30);
            let pairs: Vec<_> = (0..random.u32(..40)).map(|_| (random.u32(..rows), random.u32(..rows))).collect();
            let (pinned, failing) = (random.u32(..rows * 2), random.u32(..rows * 2));
            let mut stays: Vec<bool> = (0..rows).map(|row| row == pinned || row == failing).collect();
            for _ in 0..rows {
                pairs.iter().for_each(|&(parent, child)| stays[parent as usize] |= stays[child as usize]);
            }

            let links = Links { pairs, pinned: (pinned < rows).then_some(pinned).into_iter().collect() };
            let (mut queue, mut narrowing) = (Queue::new(rows, rows, &links, |_| true), Narrowing::default());
            let (mut gone, mut kept) = (vec![false; rows as usize], queue.take_kept());
            while queue.first_open().is_some() {
                let group = queue.next_group(narrowing.limit(8));
                if !group.contains(&failing) {
                    group.iter().for_each(|&row| gone[row as usize] = true);
                    assert!(links.pairs.iter().all(|&(parent, child)| !gone[parent as usize] || gone[child as usize]));
                    group.iter().for_each(|&row| queue.settle(row));
                    narrowing.succeeded(group.len());
                } else if queue.is_group_indivisible() {
                    queue.apply(Verdict::Group(Obstacle::Refused));
                } else {
                    narrowing.failed(group.len());
                }
                kept.extend(queue.take_kept());
            }
            assert!(gone.iter().zip(&stays).all(|(gone, stays)| gone != stays), "seed {seed}");
            assert_eq!(kept.len(), stays.iter().filter(|&&stays| stays).count(), "seed {seed}");
        }
    }
}
