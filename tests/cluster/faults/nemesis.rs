//! The faults of one round.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use tokio::time::sleep;

use crate::harness::{Cluster, Cuts, Group, OUTSIDE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    KillAll,
    Stop,
    Wipe,
    Freeze,
    /// From its group, both ways. Routers still reach it.
    Isolate,
    /// From its group and from everybody else.
    Unplug,
    /// It hears nothing from its group.
    Deafen,
    /// Its group hears nothing from it.
    Mute,
    /// Between it and one other, which leaves the third in touch with both.
    CutOneLink,
    JumpClock,
}

const FAULTS: [Fault; 11] = {
    use Fault::*;
    [Kill, KillAll, Stop, Wipe, Freeze, Isolate, Unplug, Deafen, Mute, CutOneLink, JumpClock]
};

/// How often each fault has struck.
#[derive(Debug, Default)]
pub struct Nemesis {
    struck: BTreeMap<Fault, u32>,
    /// Dealt like cards, so that a short run has them all.
    deck: Vec<Fault>,
}

impl Nemesis {
    /// Strikes up to three times, perhaps in one group, and returns once all is well again.
    pub async fn strike_and_heal(&mut self, cluster: &mut Cluster, rng: &mut StdRng) {
        let (cuts, group_count) = (cluster.cuts.clone(), cluster.groups().count());
        let leaders = join_all(cluster.groups().map(Group::leader)).await;
        let mut victims = Vec::new();
        for _ in 0..rng.random_range(1..=3) {
            sleep(Duration::from_millis(rng.random_range(0..400))).await;
            if self.deck.is_empty() {
                self.deck = FAULTS.to_vec();
                self.deck.shuffle(rng);
            }
            let group = rng.random_range(0..group_count);
            let member = (leaders[group] + if rng.random_bool(0.7) { 0 } else { rng.random_range(1..3) }) % 3;
            let fault = self.deck.pop().unwrap();
            if victims.contains(&(group, member)) {
                self.deck.push(fault);
                continue;
            }
            let struck = cluster.groups_mut().nth(group).unwrap();
            eprintln!("{fault:?} {}", struck.members[member].name);
            strike(fault, struck, member, &cuts, rng).await;
            *self.struck.entry(fault).or_default() += 1;
            // Two lost disks of three would be the end of the group.
            let spared = if matches!(fault, Fault::KillAll | Fault::Wipe) { 0..3 } else { member..member + 1 };
            victims.extend(spared.map(|member| (group, member)));
        }
        sleep(Duration::from_millis(rng.random_range(100..2500))).await;

        eprintln!("healing");
        cuts.send_replace(Default::default());
        for node in cluster.groups_mut().flat_map(|group| &mut group.members) {
            if node.is_running() { node.thaw() } else { node.restart().await }
        }
        join_all(cluster.groups().map(Group::wait_until_whole)).await;
    }
}

async fn strike(fault: Fault, group: &mut Group, member: usize, cuts: &Cuts, rng: &mut StdRng) {
    let [own, next, last] = [0, 1, 2].map(|step| group.members[(member + step) % 3].id);
    let cut = |inward: &[u64], outward: &[u64]| {
        let ways = inward.iter().map(|other| (*other, own)).chain(outward.iter().map(|other| (own, *other)));
        cuts.send_modify(|cuts| cuts.extend(ways));
    };
    let node = &mut group.members[member];
    match fault {
        Fault::Kill => node.kill().await,
        Fault::KillAll => {
            drop(join_all(group.members.iter_mut().filter(|node| node.is_running()).map(|node| node.kill())).await)
        }
        Fault::Stop => node.stop().await,
        Fault::Wipe => node.wipe().await,
        Fault::Freeze => node.freeze(),
        Fault::Isolate => cut(&[next, last], &[next, last]),
        Fault::Unplug => cut(&[next, last, OUTSIDE], &[next, last, OUTSIDE]),
        Fault::Deafen => cut(&[next, last], &[]),
        Fault::Mute => cut(&[], &[next, last]),
        Fault::CutOneLink => cut(&[next], &[next]),
        // It stays, for later rounds to meet.
        Fault::JumpClock => node.shift_clock(rng.random_range(-1..=1) * 10_i64.pow(rng.random_range(0..7))),
    }
}
