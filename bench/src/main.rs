//! Measures pg_ttl against its alternatives and prints a Markdown table. docs/performance.md explains the method.
//!
//! The first argument is a directory for the charts. Any others choose sections by name.

mod charts;
mod drain;
mod footprint;
mod latency;
mod measure;
mod reads;
mod trouble;
mod writes;

use std::path::{Path, PathBuf};

type Section = fn(&Path);

const SECTIONS: [(&str, Section); 14] = [
    ("drain", drain::plain),
    ("work", drain::with_more_work),
    ("untuned", drain::untuned),
    ("partition", drain::whole_partition),
    ("mongodb", drain::mongodb),
    ("delay", latency::expiry_to_deletion),
    ("foreground", latency::foreground),
    ("trouble", trouble::all),
    ("reads", reads::all),
    ("writes", writes::all),
    ("instructions", footprint::instructions),
    ("scale", footprint::scale),
    ("views", footprint::views),
    ("idle", footprint::idle),
];

fn main() {
    let mut arguments = std::env::args().skip(1);
    let charts = PathBuf::from(arguments.next().expect("a directory for the charts"));
    let chosen: Vec<String> = arguments.collect();
    let names = SECTIONS.map(|section| section.0);
    if let Some(unknown) = chosen.iter().find(|name| !names.contains(&name.as_str())) {
        eprintln!("There is no section \"{unknown}\". These exist: {}.", names.join(", "));
        std::process::exit(2);
    }
    std::fs::create_dir_all(&charts).unwrap();
    println!("| Work | pg_ttl | Baseline | Ratio |\n|---|---|---|---|");
    for (name, section) in SECTIONS {
        if chosen.is_empty() || chosen.iter().any(|wanted| wanted == name) {
            section(&charts);
        }
    }
}
