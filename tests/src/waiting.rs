//! Waiting for conditions, and watching that they hold.

use anyhow::anyhow;

use mcm_sim::cloud::CallRecord;

use crate::prelude::*;

/// The timeout of a wait. It is generous, since only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(120);
pub(crate) const POLL_PERIOD: Duration = Duration::from_millis(50);

/// How long a test watches for something that must not happen.
pub const MOMENT: Duration = Duration::from_secs(2);

/// What a check returns. `true`, `Some` and `()` mean that its condition holds.
pub trait Observation {
    /// What the wait then returns.
    type Value;
    /// The value, if the condition holds.
    fn into_value(self) -> Option<Self::Value>;
}

impl Observation for bool {
    type Value = ();
    fn into_value(self) -> Option<()> {
        self.then_some(())
    }
}

impl Observation for () {
    type Value = ();
    fn into_value(self) -> Option<()> {
        Some(())
    }
}

impl<T> Observation for Option<T> {
    type Value = T;
    fn into_value(self) -> Self {
        self
    }
}

impl World {
    /// Repeats `check` until it holds. An error counts as "not yet", and the last one is shown.
    ///
    /// Fails with a report on the world after two minutes, or as soon as a controller dies.
    pub async fn eventually<O: Observation>(
        &self,
        what: &str,
        check: impl AsyncFnMut() -> Result<O>,
    ) -> Result<O::Value> {
        self.eventually_within(DEADLINE, what, check).await
    }

    /// [`eventually`](Self::eventually) with another deadline.
    pub async fn eventually_within<O: Observation>(
        &self,
        deadline: Duration,
        what: &str,
        mut check: impl AsyncFnMut() -> Result<O>,
    ) -> Result<O::Value> {
        let started = Instant::now();
        loop {
            let asked = Instant::now();
            let cause = match observe(&mut check).await {
                Ok(value) => return Ok(value),
                Err(cause) => cause,
            };
            self.ensure_processes_run().with_context(|| format!("while waiting until {what}"))?;
            if started.elapsed() > deadline {
                let summary = format!("waited {deadline:?} in vain until {what}");
                return Err(self.failure(&summary, &cause).await);
            }
            // An expensive check must leave the processor to what it is waiting for.
            tokio::time::sleep(asked.elapsed().clamp(POLL_PERIOD, Duration::from_secs(2))).await;
        }
    }

    /// Fails if `check` stops holding while the controllers [work](Self::let_controllers_work).
    pub async fn consistently<O: Observation>(
        &self,
        what: &str,
        check: impl AsyncFnMut() -> Result<O>,
    ) -> Result<()> {
        self.consistently_for(MOMENT, what, check).await
    }

    /// [`consistently`](Self::consistently), for timers that are longer than [`MOMENT`].
    pub async fn consistently_for<O: Observation>(
        &self,
        span: Duration,
        what: &str,
        check: impl AsyncFnMut() -> Result<O>,
    ) -> Result<()> {
        self.during(self.let_controllers_work(span), what, check).await
    }

    /// Repeats `check` for `span` of the clock. To show that a controller does not act, use
    /// [`consistently`](Self::consistently).
    pub async fn throughout<O: Observation>(
        &self,
        span: Duration,
        what: &str,
        check: impl AsyncFnMut() -> Result<O>,
    ) -> Result<()> {
        let wait = async {
            tokio::time::sleep(span).await;
            Ok(())
        };
        self.during(wait, what, check).await
    }

    /// Runs `work`, and fails as soon as `check` does not hold before, during or after it.
    pub async fn during<T, O: Observation>(
        &self,
        work: impl Future<Output = Result<T>>,
        what: &str,
        mut check: impl AsyncFnMut() -> Result<O>,
    ) -> Result<T> {
        let mut holds = async || observe(&mut check).await.and(self.ensure_processes_run());
        // The outer error is a violation. Its report comes later, so that `work` cannot overtake it.
        let outcome: Result<Result<T>> = async {
            holds().await?;
            let watch = async {
                loop {
                    tokio::time::sleep(POLL_PERIOD).await;
                    if let Err(violation) = holds().await {
                        return violation;
                    }
                }
            };
            let result = tokio::select! {
                biased;
                violation = watch => return Err(violation),
                result = work => result,
            };
            holds().await?;
            Ok(result)
        }
        .await;
        match outcome {
            Ok(result) => result,
            Err(cause) => {
                Err(self.failure(&format!("it stopped being true that {what}"), &cause).await)
            }
        }
    }

    /// Waits until the object exists and `holds`. `what` continues its name: "is cordoned".
    pub async fn wait_for<K: KnownKind>(
        &self,
        name: &str,
        what: &str,
        holds: impl Fn(&K) -> bool,
    ) -> Result<K> {
        let what = format!("{} {name} {what}", K::kind(&()));
        self.eventually(&what, async || Ok(Some(self.get(name).await?).filter(&holds))).await
    }

    pub async fn wait_until_gone<K: KnownKind>(&self, name: &str) -> Result<()> {
        let what = format!("{} {name} is gone", K::kind(&()));
        self.eventually(&what, async || Ok(self.find::<K>(name).await?.is_none())).await
    }

    pub async fn wait_for_count<K: KnownKind>(&self, count: usize) -> Result<Vec<K>> {
        self.eventually(&format!("there are {count} {}", K::plural(&())), async || {
            let objects = self.list::<K>().await?;
            ensure!(objects.len() == count, "there are {}", objects.len());
            Ok(Some(objects))
        })
        .await
    }

    pub async fn wait_for_phase(&self, name: &str, phase: Phase) -> Result<Machine> {
        self.wait_for(name, &format!("is {phase:?}"), |it: &Machine| *it.phase() == phase).await
    }

    /// Waits until there are exactly `count` Machines, all `Running` and none being deleted.
    pub async fn wait_for_running(&self, count: usize) -> Result<Vec<Machine>> {
        self.eventually(&format!("exactly {count} machines exist and run"), async || {
            let machines = self.list::<Machine>().await?;
            Ok((machines.len() == count && machines.iter().all(is_in_service)).then_some(machines))
        })
        .await
    }

    /// Waits until the deployment or set has exactly `count` machines, all in service. Names them.
    pub async fn wait_for_members(&self, owner: &str, count: usize) -> Result<Vec<String>> {
        let run = async || {
            let mut machines = self.list::<Machine>().await?;
            machines.retain(|it| it.name_any().starts_with(&format!("{owner}-")));
            let all_run = machines.len() == count && machines.iter().all(is_in_service);
            Ok(all_run.then(|| names_of(&machines)))
        };
        self.eventually(&format!("{count} machines of {owner} run"), run).await
    }

    pub async fn wait_for_count_in(&self, phase: Phase, count: usize) -> Result<Vec<Machine>> {
        self.wait_for_machines(count, &format!("are {phase}"), |it| *it.phase() == phase).await
    }

    /// Waits until `holds` is true of exactly `count` Machines, and returns those.
    pub async fn wait_for_machines(
        &self,
        count: usize,
        what: &str,
        holds: impl Fn(&Machine) -> bool,
    ) -> Result<Vec<Machine>> {
        let matching = async || {
            let mut machines = self.list::<Machine>().await?;
            machines.retain(&holds);
            Ok(Some(machines).filter(|it| it.len() == count))
        };
        self.eventually(&format!("{count} machines {what}"), matching).await
    }

    pub async fn wait_for_any(&self, what: &str, holds: fn(&Machine) -> bool) -> Result<Machine> {
        self.eventually(what, async || Ok(self.list().await?.into_iter().find(holds))).await
    }

    pub async fn wait_for_rollout(&self, name: &str) -> Result<MachineDeployment> {
        self.wait_for(name, "is rolled out", is_rolled_out).await
    }

    pub async fn wait_for_condition(&self, node: &str, type_: &str, status: &str) -> Result<Node> {
        let has = |node: &Node| condition(node, type_).is_some_and(|it| it.status == status);
        self.wait_for(node, &format!("has {type_}={status}"), has).await
    }

    pub async fn wait_for_pod(&self, name: &str) -> Result<Pod> {
        self.wait_for(name, "runs", is_running).await
    }

    pub async fn wait_for_event(&self, name: &str, reason: &str) -> Result<Event> {
        self.eventually(&format!("{name} has an Event {reason}"), async || {
            Ok(self.events(name).await?.into_iter().find(|it| it.reason.as_deref() == Some(reason)))
        })
        .await
    }

    /// Waits for a Warning with `reason` whose message has `part`, and returns the message.
    pub async fn wait_for_warning(&self, name: &str, reason: &str, part: &str) -> Result<String> {
        let message = async || {
            let mut events = self.events(name).await?;
            events.retain(|it| it.reason.as_deref() == Some(reason));
            events.retain(|it| it.type_.as_deref() == Some("Warning"));
            Ok(events.into_iter().filter_map(|it| it.message).find(|it| it.contains(part)))
        };
        self.eventually(&format!("{name} has a Warning {reason} with {part:?}"), message).await
    }

    pub async fn wait_for_log(&self, replica: &Replica, text: &str) -> Result<()> {
        let what = format!("{} logs {text:?}", replica.controller);
        self.eventually(&what, async || Ok(replica.log()?.contains(text))).await
    }

    /// Waits until the replica's `/readyz` answers 200.
    pub async fn wait_until_ready(&self, replica: &Replica) -> Result<()> {
        let is_ready = async || Ok(replica.http_get("/readyz").await?.0 == 200);
        self.eventually(&format!("{} is ready", replica.controller), is_ready).await
    }

    /// Waits until the series of `name` that have `labels` add up to `value`.
    pub async fn wait_for_metric(
        &self,
        of: Binary,
        name: &str,
        labels: &[(&str, &str)],
        value: f64,
    ) -> Result<()> {
        let replica = self.replica(of)?;
        let has_value = async || Ok(replica.metrics().await?.value(name, labels) == Some(value));
        self.eventually(&format!("{name} is {value}"), has_value).await
    }

    /// Waits for the first driver call of a kind about `machine`.
    pub async fn wait_for_call(&self, call: Rpc, machine: &str) -> Result<CallRecord> {
        let first = async || Ok(self.cloud.calls_about(call, machine).await?.into_iter().next());
        self.eventually(&format!("there is a call {call:?} about {machine:?}"), first).await
    }

    /// Waits for `more` further calls of a kind about `machine`, which is empty for a listing.
    pub async fn wait_for_more_calls(&self, more: usize, call: Rpc, machine: &str) -> Result<()> {
        let count = async || anyhow::Ok(self.cloud.calls_about(call, machine).await?.len());
        let wanted = count().await? + more;
        let what = format!("there are {wanted} calls {call:?} about {machine:?}");
        self.eventually(&what, async || Ok(count().await? >= wanted)).await
    }

    pub async fn wait_until_vm_is_gone(&self, machine: &str) -> Result<()> {
        let is_gone = async || Ok(self.cloud.vm(machine).await?.is_none());
        self.eventually(&format!("the VM of {machine} is gone"), is_gone).await
    }

    pub async fn wait_for_no_tokens(&self) -> Result<()> {
        let are_gone = async || Ok(self.bootstrap_tokens().await?.is_empty());
        self.eventually("no bootstrap token is left", are_gone).await
    }

    /// Gives the running controllers their chance to act, however slow the computer is.
    ///
    /// `span` covers watch events on their way, and timers. It begins when each controller has
    /// filled its caches and reconciled what it had queued. What it queues meanwhile is awaited.
    pub async fn let_controllers_work(&self, span: Duration) -> Result<()> {
        self.wait_for_queued_keys().await?;
        tokio::time::sleep(span).await;
        self.wait_for_queued_keys().await
    }

    async fn wait_for_queued_keys(&self) -> Result<()> {
        let replicas = self.replicas.lock().clone();
        for replica in replicas.iter().filter(|it| !it.has_ended()) {
            self.wait_until_ready(replica).await?;
            // A standby has no work queues, and so neither of these metrics.
            let count = async |name| anyhow::Ok(replica.metrics().await?.value(name, &[]));
            let queued = count("mcm_workqueue_adds_total").await?;
            let are_done =
                async || Ok(count("mcm_workqueue_work_duration_seconds_count").await? >= queued);
            self.eventually("the queued keys are reconciled", are_done).await?;
        }
        Ok(())
    }

    /// Waits until the controllers have [worked](Self::let_controllers_work) for `span` and
    /// written nothing.
    pub async fn wait_until_quiet(&self, span: Duration) -> Result<()> {
        self.eventually(&format!("nothing is written for {span:?}"), async || {
            let before = self.writes()?.len();
            self.let_controllers_work(span).await?;
            let writes = self.writes()?;
            ensure!(writes.len() == before, "the last write is {:?}", writes.last());
            Ok(())
        })
        .await
    }
}

async fn observe<O: Observation>(check: &mut impl AsyncFnMut() -> Result<O>) -> Result<O::Value> {
    let observation =
        tokio::time::timeout(DEADLINE, check()).await.context("the check hangs")??;
    observation.into_value().ok_or_else(|| anyhow!("the check says no"))
}
