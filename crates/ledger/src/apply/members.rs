use std::sync::Arc;

use rota_model::{Digest, Host, NodeId, Refusal, Trust, check_node_name};

use super::ensure_current;
use crate::{Charter, Ledger, Member};

impl Ledger {
    /// The founder's id, which it must know before there is a ledger to give it one.
    pub const FOUNDER: NodeId = NodeId(1);

    pub(super) fn found(
        &mut self,
        charter: &Charter,
        key: Digest,
        host: &Host,
    ) -> Result<(), Refusal> {
        ensure_current(self.state.charter.is_none())?;
        self.state.charter = Some(charter.clone());
        self.add_member(key, host);
        Ok(())
    }

    pub(super) fn admit(
        &mut self,
        invitation: &Digest,
        trust: &Trust,
        key: Digest,
        host: &Host,
    ) -> Result<NodeId, Refusal> {
        let charter = self.charter().filter(|_| self.is_invited(invitation, self.now()));
        let charter = charter.ok_or(Refusal::BadInvitation)?;
        if *trust != charter.trust {
            return Err(Refusal::WrongTrust(charter.trust.clone()));
        }
        if let Some((id, _)) = self.members().find(|(_, member)| member.key == key) {
            return Ok(id);
        }
        check_node_name(&host.name)?;
        match self.member_named(&host.name) {
            Some((_, member)) if member.announced => {
                return Err(Refusal::NameTaken(host.name.clone()));
            }
            // A box that died while it was joining must not hold its own name against itself.
            Some((stillborn, _)) => drop(self.state.members.remove(&stillborn)),
            None => {}
        }
        Ok(self.add_member(key, host))
    }

    pub(super) fn announce(&mut self, node: NodeId, host: &Host) -> Result<(), Refusal> {
        check_node_name(&host.name)?;
        if self.member_named(&host.name).is_some_and(|(id, _)| id != node) {
            return Err(Refusal::NameTaken(host.name.clone()));
        }
        let member = self.member_mut(node)?;
        let moved = (&member.host.name, &member.host.addresses) != (&host.name, &host.addresses);
        member.host = host.clone();
        member.announced = true;
        member.suspicion = None;
        self.state.counters.rosters += u64::from(moved);
        Ok(())
    }

    pub(super) fn suspect(&mut self, node: NodeId) -> Result<(), Refusal> {
        let number = self.state.counters.suspicions + 1;
        self.member_mut(node)?.suspicion.get_or_insert(number);
        self.state.counters.suspicions = number;
        Ok(())
    }

    fn add_member(&mut self, key: Digest, host: &Host) -> NodeId {
        self.state.counters.nodes += 1;
        self.state.counters.rosters += 1;
        let id = NodeId(self.state.counters.nodes);
        let member = Member { key, host: host.clone(), announced: false, suspicion: None };
        self.state.members.insert(id, Arc::new(member));
        id
    }

    fn member_named(&self, name: &str) -> Option<(NodeId, &Member)> {
        self.members().find(|(_, member)| member.host.name.eq_ignore_ascii_case(name))
    }

    fn member_mut(&mut self, node: NodeId) -> Result<&mut Member, Refusal> {
        self.state.members.get_mut(&node).map(Arc::make_mut).ok_or(Refusal::Outdated)
    }
}
