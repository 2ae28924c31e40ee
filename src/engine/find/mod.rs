//! Ways to tell where expired rows are without reading them all: a B-tree walk, and a partition's bounds.

pub mod btree;
pub mod partition;
