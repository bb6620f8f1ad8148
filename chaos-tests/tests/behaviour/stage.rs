//! A control plane with Berth running on it, and the outcomes that tests wait for.

use anyhow::Result;
use berth_chaos_tests::api::Api;
use berth_chaos_tests::objects::{CANDIDATE, name, node_of, scheduled_condition, text};
use berth_chaos_tests::{ControlPlane, Program, Scheduler, configuration};
use serde_json::{Value, json};

pub const BERTH: Program = Program::Berth { workers: 2 };

pub fn default_configuration() -> Value {
    configuration(&[json!({"schedulerName": CANDIDATE})])
}

pub struct Stage {
    pub berth: Scheduler,
    pub plane: ControlPlane,
}

impl Stage {
    pub fn start(objects: &[Value]) -> Result<Self> {
        Self::start_with(BERTH, default_configuration(), objects)
    }

    /// The objects exist before Berth starts.
    pub fn start_with(program: Program, configuration: Value, objects: &[Value]) -> Result<Self> {
        let plane = ControlPlane::start()?;
        plane.api().create_all(objects)?;
        Ok(Self { berth: Scheduler::start(program, &plane, configuration)?, plane })
    }

    pub fn api(&self) -> &Api {
        self.plane.api()
    }

    pub fn wait_for<T>(
        &mut self,
        what: &str,
        mut check: impl FnMut(&Api) -> Result<Option<T>>,
    ) -> Result<T> {
        self.berth.process.wait_for(what, || check(self.plane.api()))
    }

    /// Returns the pod as it is once bound.
    pub fn bound(&mut self, pod: &Value) -> Result<Value> {
        self.wait_for(&format!("{} to be bound", name(pod)), |api| {
            Ok(Some(api.read(pod)?).filter(|pod| node_of(pod).is_some()))
        })
    }

    pub fn all_bound(&mut self) -> Result<()> {
        self.wait_for("every pod to be bound", |api| {
            Ok(api.unbound_pods()?.is_empty().then_some(()))
        })
    }

    /// Returns the pod's `PodScheduled` condition, once it has one.
    pub fn condition(&mut self, pod: &Value) -> Result<Value> {
        self.wait_for(&format!("a decision on {}", name(pod)), |api| {
            Ok(scheduled_condition(&api.read(pod)?).cloned())
        })
    }

    /// Returns an event about the pod with this reason, once there is one.
    pub fn event(&mut self, pod: &Value, reason: &str) -> Result<Value> {
        self.wait_for(&format!("a {reason} event for {}", name(pod)), |api| {
            let events = api.list("/apis/events.k8s.io/v1/events")?;
            Ok(events.into_iter().find(|event| {
                text(&event["regarding"]["name"]) == name(pod) && event["reason"] == reason
            }))
        })
    }
}
