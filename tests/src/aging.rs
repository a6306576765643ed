//! Lets a wait that no flag shortens pass at once.

use anyhow::Result;
use jiff::SignedDuration;
use mcm_api::Machine;
use mcm_api::keys::machine_condition::NODE_DEAD;
use serde_json::json;

use crate::World;

impl World {
    /// Waits until the controller has seen the machine's Node dead, and dates that 10 minutes back.
    pub async fn age_dead_node(&self, machine: &str) -> Result<()> {
        let conditions = |it: &Machine| it.status_or_empty().conditions.clone();
        let is_dead = |it: &Machine| conditions(it).iter().any(|it| it.type_ == NODE_DEAD);
        let mut conditions = conditions(&self.wait_for(machine, "has a dead Node", is_dead).await?);
        for condition in conditions.iter_mut().filter(|it| it.type_ == NODE_DEAD) {
            if let Some(time) = &mut condition.last_transition_time {
                time.0 = time.0.checked_sub(SignedDuration::from_mins(10))?;
            }
        }
        self.patch_status::<Machine>(machine, json!({"conditions": conditions})).await.map(drop)
    }
}
