use std::sync::Arc;

use rota_model::{
    Cause, Digest, GrantId, Host, NodeId, Progress, Refusal, Release, Service, Trust,
    check_node_name,
};

use super::ensure_current;
use crate::{Charter, Grant, Ledger, Member, Newcomer};

impl Ledger {
    /// The founder's id, which it must know before there is a ledger to give it one.
    pub const FOUNDER: NodeId = NodeId(1);

    pub(super) fn found(
        &mut self,
        charter: &Charter,
        node: NodeId,
        newcomer: &Newcomer,
    ) -> Result<(), Refusal> {
        ensure_current(self.charter() != Some(charter))?;
        if self.state.charter.replace(charter.clone()).is_some() {
            self.recover(node);
        }
        self.state.counters.nodes = self.state.counters.nodes.max(node.0);
        self.add_member(node, newcomer, Service::Open);
        Ok(())
    }

    pub(super) fn admit(
        &mut self,
        secret: &Digest,
        trust: &Trust,
        newcomer: &Newcomer,
        in_place_of: Option<NodeId>,
    ) -> Result<NodeId, Refusal> {
        if let Some((id, _)) = self.members().find(|(_, member)| member.key == newcomer.key) {
            return Ok(id);
        }
        let old = in_place_of.map(|id| self.named_members().find(|(other, _)| *other == id));
        let old = old.map(|old| old.ok_or(Refusal::Outdated)).transpose()?;
        let is_heir = old.is_some_and(|(_, old)| old.pass == *secret);
        let charter = self.charter().filter(|_| is_heir || self.is_invited(secret, self.now()));
        let charter = charter.ok_or(Refusal::BadInvitation)?;
        if *trust != charter.trust {
            return Err(Refusal::WrongTrust(charter.trust.clone()));
        }
        self.check_host(in_place_of, &newcomer.host)?;

        let old = old.map(|(id, old)| (id, old.clone()));
        self.state.counters.nodes += 1;
        let id = NodeId(self.state.counters.nodes);
        let service = old.as_ref().map(|(_, old)| old.service.clone());
        let is_kept = |service: &Service| is_heir || matches!(service, Service::Drained { .. });
        self.add_member(id, newcomer, service.filter(is_kept).unwrap_or(Service::Open));
        match old {
            Some((old, _)) if is_heir => self.bequeath(old, id),
            Some((old, member)) => self.supersede(old, &member.host, &newcomer.host)?,
            None => {}
        }
        Ok(id)
    }

    /// The heir has the same folder, so it finds the keepers.
    fn bequeath(&mut self, old: NodeId, heir: NodeId) {
        let rename = |node: &mut NodeId| *node = if *node == old { heir } else { *node };
        let booked: Vec<_> = self.bookings().map(|(job, _)| job.id).collect();
        for id in booked {
            self.change_job(id, |job| {
                let parts =
                    job.booking.iter_mut().flat_map(|booking| &mut Arc::make_mut(booking).parts);
                parts.for_each(|part| rename(&mut part.node));
            });
        }
        self.change_grants_with(old, |grant| {
            let nodes = grant.parts.iter_mut().map(|part| &mut part.node);
            nodes.chain([&mut grant.node]).for_each(rename);
            if let Some(crew) = &mut grant.crew
                && let Some(outpost) = crew.outposts.remove(&old)
            {
                crew.outposts.insert(heir, outpost);
            }
        });
        for (id, job) in self.grants_on(heir).map(|(id, grant)| (id, grant.job)).collect::<Vec<_>>()
        {
            self.change_job(job, |job| {
                job.past
                    .last_grant
                    .iter_mut()
                    .filter(|(last, _)| *last == id)
                    .for_each(|l| rename(&mut l.1));
                job.past.other_nodes.iter_mut().for_each(rename);
            });
        }
        self.remove_member(old);
    }

    /// Changes each grant that has a part of the node.
    fn change_grants_with(&mut self, node: NodeId, change: impl Fn(&mut Grant)) {
        for (id, mut grant) in self.state.grants.clone() {
            if grant.parts.iter().any(|part| part.node == node) {
                self.index.set_grant(id, &grant, false, &self.state.policy);
                change(Arc::make_mut(&mut grant));
                self.index.set_grant(id, &grant, true, &self.state.policy);
                self.state.grants.insert(id, grant);
            }
        }
    }

    /// The old node's jobs may be running still, unless this is the same box after a reboot.
    fn supersede(&mut self, id: NodeId, old: &Host, new: &Host) -> Result<(), Refusal> {
        if old.addresses == new.addresses && old.boot != new.boot {
            for grant in self.grant_ids_on(id) {
                self.report(id, grant, &Progress::unknown())?;
            }
        }
        self.member_mut(id)?.service = Service::Replaced;
        self.rebook_after(&Cause::BoxLost(old.name.clone()), |_| {});
        self.suspect(id)
    }

    pub(super) fn announce(&mut self, node: NodeId, host: &Host) -> Result<(), Refusal> {
        let member = self.member(node).filter(|member| member.service != Service::Replaced);
        // An earlier daemon's word may arrive late.
        ensure_current(member.is_some_and(|member| host.life.continues(member.host.life)))?;
        self.check_host(Some(node), host)?;
        let member = self.member_mut(node)?;
        let old = std::mem::replace(&mut member.host, host.clone());
        (member.announced, member.suspicion) = (true, None);
        self.state.counters.rosters += u64::from(old != *host);
        if (old.capacity, &old.cards, &old.name) != (host.capacity, &host.cards, &host.name) {
            self.rebook_after(&Cause::BoxLost(old.name), |_| {});
        }

        self.state.release = self.oldest_release().cloned();
        Ok(())
    }

    fn oldest_release(&self) -> Option<&Release> {
        let releases = self.named_members().map(|(_, member)| &member.host.release);
        releases.min_by_key(|release| release.level)
    }

    /// No node below this level can be a member again.
    pub fn level(&self) -> u32 {
        self.state.release.as_ref().map_or(0, |release| release.level)
    }

    /// Whether an announcement would raise it, as after the last old member has been removed.
    pub fn has_outgrown_level(&self) -> bool {
        self.oldest_release().is_some_and(|release| release.level > self.level())
    }

    /// `node` is the member whose name the host may have.
    fn check_host(&self, node: Option<NodeId>, host: &Host) -> Result<(), Refusal> {
        check_node_name(&host.name)?;
        if self.member_named(&host.name).is_some_and(|(id, _)| Some(id) != node) {
            return Err(Refusal::NameTaken(host.name.clone()));
        }
        match &self.state.release {
            Some(cluster) if host.release.level < cluster.level => {
                let (node, cluster) = (host.release.name.clone(), cluster.name.clone());
                Err(Refusal::TooOld { node, cluster })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn suspect(&mut self, node: NodeId) -> Result<(), Refusal> {
        let number = self.state.counters.suspicions + 1;
        self.member_mut(node)?.suspicion.get_or_insert(number);
        self.state.counters.suspicions = number;
        Ok(())
    }

    pub(super) fn set_service(&mut self, name: &str, service: &Service) -> Result<(), Refusal> {
        let (id, _) = self.member_named(name).ok_or_else(|| Refusal::NoSuchNode(name.into()))?;
        Refusal::invalid_unless(*service != Service::Replaced, "only a join replaces a node")?;
        let is_last = self.members().all(|(other, member)| other == id || member.is_going());
        if is_last && matches!(service, Service::Retiring { .. }) {
            return Err(Refusal::LastNode(name.into()));
        }
        self.member_mut(id)?.service = service.clone();
        self.rebook_after(&Cause::Drain(self.node_name(id)), |_| {});
        Ok(())
    }

    pub(super) fn remove_node(&mut self, node: NodeId) -> Result<(), Refusal> {
        ensure_current(self.member(node).is_some_and(Member::is_going))?;
        ensure_current(!self.is_busy(node))?;
        self.remove_member(node);
        Ok(())
    }

    fn add_member(&mut self, id: NodeId, newcomer: &Newcomer, service: Service) {
        let Newcomer { key, pass, host } = newcomer.clone();
        let member = Member { key, pass, host, announced: false, suspicion: None, service };
        self.state.members.insert(id, Arc::new(member));
        self.state.counters.rosters += 1;
    }

    pub(super) fn remove_member(&mut self, id: NodeId) {
        self.change_grants_with(id, |grant| grant.parts.retain(|part| part.node != id));
        self.state.former.insert(id, self.node_name(id));
        self.state.members.remove(&id);
        self.state.counters.rosters += 1;
    }

    fn grant_ids_on(&self, node: NodeId) -> Vec<GrantId> {
        self.grants_on(node).map(|(id, _)| id).collect()
    }

    fn member_mut(&mut self, node: NodeId) -> Result<&mut Member, Refusal> {
        self.state.members.get_mut(&node).map(Arc::make_mut).ok_or(Refusal::Outdated)
    }
}
