//! Launches at most one instance for a Machine, however often it is asked to.
//!
//! A search can miss an instance that was launched moments ago. So each launch carries a client
//! token that follows from the Machine's UID, and EC2 answers a repetition with the first instance.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use aws_sdk_ec2::operation::run_instances::builders::RunInstancesInputBuilder;
use aws_sdk_ec2::types::Instance;
use backon::{BackoffBuilder, ExponentialBuilder};
use mcm_provider::{Code, DriverError, Vm};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use crate::ec2::Ec2;
use crate::failure::AwsError;
use crate::identity;

/// How many tokens a Machine has, and so how many of its instances may end before it joins.
const TOKENS: u32 = 16;
const LONGEST_WAIT: Duration = Duration::from_secs(30);
const POLL_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
const FORGET_AFTER: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct InstanceLauncher {
    consistency_window: Duration,
    /// Since when EC2 has called a token used without showing its instance. To lose this only
    /// makes the wait longer.
    unexplained: Mutex<HashMap<String, Instant>>,
    /// The instances whose end a call has reported, and when. The reply to a repeated token may
    /// still show one as pending. To lose this only has an end reported again.
    reported_ends: Mutex<HashMap<String, Instant>>,
}

/// The time that a call has.
#[derive(Clone, Copy)]
pub(crate) struct CallBudget {
    pub start: Instant,
    pub timeout: Duration,
}

impl InstanceLauncher {
    pub(crate) fn new(consistency_window: Duration) -> Self {
        Self { consistency_window, unexplained: Mutex::default(), reported_ends: Mutex::default() }
    }

    pub(crate) async fn launch(
        &self,
        ec2: &Ec2<'_>,
        input: RunInstancesInputBuilder,
        uid: Option<&str>,
        budget: CallBudget,
    ) -> Result<Vm, DriverError> {
        let mut last_end = None;
        for position in 0..TOKENS {
            // Without a UID the SDK draws a token, which covers its own retries.
            let token = uid.map(|uid| client_token(uid, position));
            let Some(instance) = self.instance_of(ec2, input.clone(), token).await? else {
                continue;
            };
            let was_live = !identity::is_gone(&instance);
            let instance = await_listing(ec2, instance, budget).await;
            if !identity::is_gone(&instance) {
                return with_node_name(ec2, &instance);
            }
            let id = identity::id(&instance);
            let end = AwsError::of_ended(id, instance.state_reason()).into_launch_error();
            // Another launch right now would most likely end in the same way.
            if uid.is_none() || (was_live && self.is_news(id)) {
                return Err(end);
            }
            last_end = Some(end);
        }
        let message = format!("all {TOKENS} launches for this machine have ended");
        Err(match last_end {
            Some(end) => DriverError::new(end.code, format!("{message}; last, {}", end.message)),
            None => DriverError::new(Code::Internal, message),
        })
    }

    /// Whether the end of the instance `id` has yet to be reported. True only once.
    fn is_news(&self, id: &str) -> bool {
        let mut reported = self.reported_ends.lock();
        reported.retain(|_, since| since.elapsed() < FORGET_AFTER);
        reported.insert(id.to_owned(), Instant::now()).is_none()
    }

    /// Launches the token's instance, or finds it. `None` if the token is spent without one.
    async fn instance_of(
        &self,
        ec2: &Ec2<'_>,
        input: RunInstancesInputBuilder,
        token: Option<String>,
    ) -> Result<Option<Instance>, DriverError> {
        match (ec2.run(input.set_client_token(token.clone())).await, token) {
            (Ok(instance), _) => Ok(Some(instance)),
            (Err(failure), _) if failure.is("IdempotentInstanceTerminated") => Ok(None),
            // The class or the user data has changed since the token's first use.
            (Err(failure), Some(token)) if failure.is("IdempotentParameterMismatch") => {
                let instances = ec2.launched_with(&token).await?;
                let instance = instances.into_iter().min_by_key(identity::is_gone);
                if instance.is_some() || self.has_waited_for(token) {
                    return Ok(instance);
                }
                let message = format!("an earlier launch is not listed yet: {failure}");
                Err(DriverError::new(Code::Unavailable, message))
            }
            (Err(failure), _) => Err(failure.into_launch_error()),
        }
    }

    /// An instance that never shows was refused, or ended long ago.
    fn has_waited_for(&self, token: String) -> bool {
        let mut unexplained = self.unexplained.lock();
        let is_over =
            unexplained.get(&token).is_some_and(|since| since.elapsed() >= self.consistency_window);
        unexplained.retain(|_, since| since.elapsed() < FORGET_AFTER);
        unexplained.entry(token).or_insert_with(Instant::now);
        is_over
    }
}

/// Must never change: the next version of the controller has to arrive at the same tokens.
fn client_token(uid: &str, position: u32) -> String {
    format!("{:x}", Sha256::digest(format!("{uid}/{position}")))
}

/// The latest that is known of `instance` once EC2 lists it with its name, or the wait is over.
///
/// It cannot fail and leaves half of the call's time unused, so that the ID reaches the caller.
async fn await_listing(ec2: &Ec2<'_>, mut instance: Instance, budget: CallBudget) -> Instance {
    let limit = LONGEST_WAIT.min(budget.timeout.saturating_sub(budget.start.elapsed()) / 2);
    let id = identity::id(&instance).to_owned();
    let poll = async {
        let mut pauses = POLL_BACKOFF.build();
        while !identity::is_gone(&instance)
            && let Some(pause) = pauses.next()
        {
            match ec2.instance(&id).await {
                Ok(Some(listed)) if has_name(&listed) || identity::is_gone(&listed) => {
                    instance = listed;
                    return;
                }
                Err(failure) if !failure.is_transient() => {
                    tracing::warn!("Cannot check on the new instance {id}: {failure}");
                    return;
                }
                Ok(_) | Err(_) => tokio::time::sleep(pause).await,
            }
        }
    };
    if tokio::time::timeout(limit, poll).await.is_err() {
        tracing::info!("EC2 does not list the new instance {id} with a name yet");
    }
    instance
}

/// The VM, which is of no use to the controller without its Node's name.
pub(crate) fn with_node_name(ec2: &Ec2<'_>, instance: &Instance) -> Result<Vm, DriverError> {
    let vm = identity::vm(&ec2.account.region, instance);
    if has_name(instance) {
        return Ok(vm);
    }
    let message = format!("{} was launched, but has no private DNS name yet", vm.provider_id);
    Err(DriverError::new(Code::Unavailable, message).with_vm(vm.provider_id, ""))
}

fn has_name(instance: &Instance) -> bool {
    instance.private_dns_name().is_some_and(|name| !name.is_empty())
}
