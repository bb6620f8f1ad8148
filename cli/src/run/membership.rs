//! Which member of which Raft cluster a coordinator is.

use std::collections::BTreeMap;

use anyhow::ensure;
use berth_coordinator::{MemberId, RaftConfig};
use berth_policy::Settings;
use clap::Args;

#[derive(Args)]
pub struct Membership {
    /// This member's id in --peers
    #[arg(long, env = "BERTH_ID", value_parser = clap::value_parser!(u64).range(1..))]
    id: u64,
    /// The members. There can be only one
    #[arg(long, env = "BERTH_PEERS", value_name = "ID=ADDR", value_delimiter = ',', required = true, value_parser = parse_peer)]
    peers: Vec<(MemberId, String)>,
}

impl Membership {
    pub fn configure(self, raft: &mut RaftConfig, settings: &Settings) -> anyhow::Result<()> {
        let (id, count) = (MemberId(self.id), self.peers.len());
        let peers = BTreeMap::from_iter(self.peers);
        ensure!(peers.len() == count, "--peers gives an id twice");
        ensure!(peers.contains_key(&id), "--peers does not include --id {id}");
        ensure!(
            count == 1 || settings.leader_elect != Some(false),
            "leader election is off, which means one member, but --peers names {count}; pass --leader-elect=true, or name one peer"
        );
        ensure!(
            count == 1,
            "--peers names {count} members, and this version of Berth runs only one"
        );
        (raft.id, raft.peers) = (id, peers);
        Ok(())
    }
}

fn parse_peer(text: &str) -> Result<(MemberId, String), &'static str> {
    let peer = text.split_once('=').filter(|(_, address)| !address.is_empty());
    let peer = peer.and_then(|(id, address)| Some((MemberId(id.parse().ok()?), address.into())));
    peer.ok_or("expected ID=HOST:PORT, such as 1=127.0.0.1:7450")
}
