//! pg_ttl among other software: drivers and frameworks, a pooler, several servers, and newer servers.

mod clients;
mod newer_servers;
mod partman;
mod several_servers;
mod upgrade;
