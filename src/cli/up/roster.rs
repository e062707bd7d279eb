//! The shards that `up` has made for a cluster. A name is never used twice, as the catalog takes no removed shard back.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, bail, ensure};

const MAGIC: &str = "shardine-cluster";

/// Covers this file and the layout of the folder.
const VERSION: u32 = 1;

#[derive(Debug, Default, PartialEq)]
pub struct Roster {
    /// How many members each shard and the config group have.
    pub replicas: u16,
    /// The state of each shard, by its number.
    shards: Vec<State>,
}

/// A shard that the catalog lacks has either not joined yet or been removed, and only this tells which.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Joining,
    Member,
    Removed,
}

impl State {
    const ALL: [State; 3] = [State::Joining, State::Member, State::Removed];

    fn word(self) -> &'static str {
        match self {
            State::Joining => "joining",
            State::Member => "member",
            State::Removed => "removed",
        }
    }
}

fn name(number: usize) -> String {
    format!("shard{number}")
}

impl Roster {
    pub fn is_empty(&self) -> bool {
        self.shards.is_empty()
    }

    /// The shards that need a process, by name.
    pub fn running(&self) -> impl Iterator<Item = (String, State)> {
        let shards = self.shards.iter().enumerate().map(|(number, state)| (name(number), *state));
        shards.filter(|(_, state)| *state != State::Removed)
    }

    pub fn grow_to(&mut self, count: usize) {
        let missing = count.saturating_sub(self.running().count());
        self.shards.extend(vec![State::Joining; missing]);
    }

    /// Takes in the names that the catalog lists, and returns whether a member has gone from it.
    pub fn reconcile(&mut self, listed: &[String]) -> bool {
        let running_before = self.running().count();
        for (number, state) in self.shards.iter_mut().enumerate() {
            *state = match (*state, listed.contains(&name(number))) {
                (State::Joining, true) => State::Member,
                (State::Member, false) => State::Removed,
                (state, _) => state,
            };
        }
        self.running().count() < running_before
    }
}

impl fmt::Display for Roster {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{MAGIC} {VERSION}\nreplicas {}", self.replicas)?;
        self.shards
            .iter()
            .enumerate()
            .try_for_each(|(number, state)| writeln!(out, "{} {}", name(number), state.word()))
    }
}

impl FromStr for Roster {
    type Err = Error;

    fn from_str(text: &str) -> Result<Roster> {
        let mut lines = text.lines().map(|line| line.split_once(' ').unwrap_or((line, "")));
        let Some((MAGIC, Ok(version))) = lines.next().map(|(magic, version)| (magic, version.parse::<u32>())) else {
            bail!("its CLUSTER file is not Shardine's");
        };
        ensure!(
            version <= VERSION,
            "it has a newer format: version {version}, and this release reads version {VERSION}"
        );
        let Some(("replicas", Ok(replicas))) = lines.next().map(|(word, count)| (word, count.parse())) else {
            bail!("its CLUSTER file is damaged at line 2");
        };
        let states = lines.enumerate().map(|(number, (shard, word))| {
            match State::ALL.into_iter().find(|state| state.word() == word) {
                Some(state) if shard == name(number) => Ok(state),
                _ => bail!("its CLUSTER file is damaged at line {}", number + 3),
            }
        });
        Ok(Roster { replicas, shards: states.collect::<Result<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removed_shard_is_replaced_under_a_new_name() {
        let mut roster = Roster { replicas: 3, ..Roster::default() };
        roster.grow_to(2);
        assert!(!roster.reconcile(&[name(0), name(1)]));
        assert!(roster.reconcile(&[name(1)]));
        roster.grow_to(2);
        assert!(!roster.reconcile(&[name(1)]));

        let text = "shardine-cluster 1\nreplicas 3\nshard0 removed\nshard1 member\nshard2 joining\n";
        assert_eq!(roster.to_string(), text);
        assert_eq!(text.parse::<Roster>().unwrap(), roster);
    }

    #[test]
    fn foreign_newer_or_damaged_file_is_refused() {
        for (text, expected) in [
            ("", "its CLUSTER file is not Shardine's"),
            ("shardine-cluster 2\n", "it has a newer format: version 2, and this release reads version 1"),
            ("shardine-cluster 1\nshard0 member\n", "its CLUSTER file is damaged at line 2"),
            ("shardine-cluster 1\nreplicas 1\nshard1 member\n", "its CLUSTER file is damaged at line 3"),
        ] {
            assert_eq!(text.parse::<Roster>().unwrap_err().to_string(), expected);
        }
    }
}
