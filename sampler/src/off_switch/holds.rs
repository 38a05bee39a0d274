//! Who keeps sampling switched off. Several tasks may, and it resumes when the last has let go.

use serde::{Deserialize, Serialize};

use crate::process_id::ProcessId;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    /// Of `off -- COMMAND`. It ends when that process does.
    WhileRunning(ProcessId),
    /// Of a plain `off`, with the shell or program that ran it. It lasts until an `on`.
    UntilOn(Option<ProcessId>),
}

impl Hold {
    pub fn holder(self) -> Option<ProcessId> {
        match self {
            Self::WhileRunning(holder) => Some(holder),
            Self::UntilOn(holder) => holder,
        }
    }
}

/// Drops the holds of commands that have ended.
pub fn drop_ended(holds: &mut Vec<Hold>, has_ended: impl Fn(ProcessId) -> bool) {
    holds.retain(|hold| !matches!(hold, Hold::WhileRunning(holder) if has_ended(*holder)));
}

/// Ends the hold of the first in `lineage` that has one, and each hold whose holder is no longer
/// there to end it. The `on` itself comes first, since a shell can become its last command.
pub fn switch_on(
    holds: &mut Vec<Hold>,
    lineage: &[ProcessId],
    has_ended: impl Fn(ProcessId) -> bool,
) {
    let mut of_lineage = lineage.iter().map(|holder| Hold::UntilOn(Some(*holder)));
    let own = of_lineage.find(|hold| holds.contains(hold));
    holds.retain(|hold| Some(*hold) != own && !hold.holder().is_none_or(&has_ended));
}

#[cfg(test)]
mod tests {
    use super::Hold::{UntilOn, WhileRunning};
    use super::*;

    const fn holder(pid: u32) -> ProcessId {
        ProcessId { pid, started: 7 }
    }

    fn has_ended(holder: ProcessId) -> bool {
        holder.pid == 9
    }

    #[test]
    fn on_ends_its_own_tasks_hold_and_no_other_living_ones() {
        let [task, parent, other] = [3, 2, 4].map(|pid| UntilOn(Some(holder(pid))));
        let command = WhileRunning(holder(3));
        let mut holds = vec![parent, task, other, command, UntilOn(None), UntilOn(Some(holder(9)))];
        switch_on(&mut holds, &[holder(5), holder(3), holder(2)], has_ended);
        assert_eq!(holds, [parent, other, command]);
    }

    #[test]
    fn only_a_commands_hold_ends_by_itself() {
        let stays = [UntilOn(Some(holder(9))), UntilOn(None), WhileRunning(holder(3))];
        let mut holds = [&stays[..], &[WhileRunning(holder(9))]].concat();
        drop_ended(&mut holds, has_ended);
        assert_eq!(holds, stays);
    }
}
