//! Looks each box over, for `rota doctor`.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use nix::sys::statvfs::statvfs;
use procfs::process::{MountInfo, Process};
use rota_model::{Checkup, Inside, NodeId, Volume};
use rota_transport::{knock, sha256};
use tokio::time::timeout;

use crate::blocking;
use crate::gpus::GpuReport;
use crate::node::Node;
use crate::peers::Call;

/// For a knock that is dropped, and a slow directory service.
const ANSWER_TIME: Duration = Duration::from_secs(5);

impl Node {
    pub async fn check_all(self: &Arc<Self>, asker: &str) -> Vec<Checkup> {
        let ledger = self.ledger();
        let users = &ledger
            .accounts()
            .map(|(user, _)| user)
            .chain([asker])
            .map(String::from)
            .collect::<BTreeSet<_>>();
        let checkups = ledger.named_members().map(async |(id, member)| {
            let inside = async {
                match id == self.id {
                    true => Some(self.look_inside(id, users.clone()).await),
                    false => self.ask(id, &Call::Checkup(users.clone())).await.ok(),
                }
            };
            let (takes_calls, inside) =
                tokio::join!(self.reaches(id), timeout(ANSWER_TIME, inside));
            Checkup { node: member.host.name.clone(), takes_calls, inside: inside.ok().flatten() }
        });
        join_all(Vec::from_iter(checkups)).await
    }

    pub async fn look_inside(self: &Arc<Self>, asker: NodeId, users: BTreeSet<String>) -> Inside {
        let mut strangers = BTreeSet::new();
        for user in users {
            strangers.extend(self.account(&user).await.is_err().then_some(user));
        }
        let reaches_asker = self.reaches(asker).await;
        let (dir, gpus) = (self.home.dir.clone(), self.health.borrow().gpus.clone());
        blocking(move || Inside {
            reaches_asker,
            strangers,
            folder: dir.display().to_string(),
            share: match rota_files::look_at(&dir).map(|folder| folder.volume) {
                Ok(Volume::Remote { address }) => Some(address.display().to_string()),
                _ => None,
            },
            free_bytes: statvfs(&dir)
                .ok()
                .map(|disk| disk.blocks_available() * disk.fragment_size()),
            kerberized: (Process::myself().and_then(|me| me.mountinfo()).into_iter().flatten())
                .filter(needs_ticket)
                .map(|mount| mount.mount_point.display().to_string())
                .collect(),
            driver_fault: match gpus {
                GpuReport::Broken(error) => Some(error),
                GpuReport::NoDriver => has_nvidia_card().then(|| "it is not installed".into()),
                GpuReport::Cards(_) => None,
            },
        })
        .await
    }

    /// From a new socket, since a firewall lets the replies of an old connection pass.
    async fn reaches(&self, peer: NodeId) -> bool {
        let roster = self.network.roster().borrow().clone();
        let addresses = roster.nodes.get(&peer).map_or(&[][..], |contact| &contact.addresses);
        // Docker gives each box the same address on a bridge of its own.
        let addresses: Vec<_> =
            addresses.iter().copied().filter(|it| !self.host.addresses.contains(it)).collect();
        peer == self.id || knock(&addresses, sha256(&self.authority_certificate)).await.is_ok()
    }
}

fn needs_ticket(mount: &MountInfo) -> bool {
    let security = mount.super_options.get("sec").and_then(Option::as_deref);
    mount.fs_type == "afs" || security.is_some_and(|flavor| flavor.starts_with("krb5"))
}

fn has_nvidia_card() -> bool {
    fs::read_dir("/sys/bus/pci/devices").into_iter().flatten().flatten().any(|device| {
        let read = |file| fs::read_to_string(device.path().join(file)).unwrap_or_default();
        // NVIDIA's number, and the class of display controllers.
        read("vendor").starts_with("0x10de") && read("class").starts_with("0x03")
    })
}

#[test]
fn only_a_mount_with_kerberos_needs_a_ticket() {
    let mount = |options| {
        MountInfo::from_line(&format!(
            "90 30 0:51 / /home rw shared:7 - nfs4 nas:/home rw,vers=4.2,{options}"
        ))
        .unwrap()
    };
    assert!(needs_ticket(&mount("sec=krb5p,hard")) && !needs_ticket(&mount("sec=sys")));
}
