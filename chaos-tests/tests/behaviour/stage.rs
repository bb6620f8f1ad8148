//! A control plane with Berth running on it, and the outcomes that tests wait for.

use std::fs;

use anyhow::Result;
use berth_chaos_tests::api::Api;
use berth_chaos_tests::objects::{CANDIDATE, name, node_of, scheduled_condition, text};
use berth_chaos_tests::{ControlPlane, Program, Scheduler, configuration};
use serde_json::{Value, json};

use crate::grpcurl;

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

    /// With flags in place of a configuration. Returns once Berth takes calls.
    pub fn start_with_flags(flags: &[&str], objects: &[Value]) -> Result<Self> {
        let plane = ControlPlane::start()?;
        plane.api().create_all(objects)?;
        let mut stage = Self { berth: Scheduler::start_with_flags(&plane, flags)?, plane };
        stage.logged("scheduling has begun")?;
        Ok(stage)
    }

    /// Returns the log, once it holds this text.
    pub fn logged(&mut self, text: &str) -> Result<String> {
        let path = self.berth.process.log_path();
        self.wait_for(&format!("{text:?} in the log"), |_| {
            Ok(Some(fs::read_to_string(&path)?).filter(|log| log.contains(text)))
        })
    }

    pub fn call(&self, method: &str, request: Value) -> Result<Value> {
        grpcurl::call(self.berth.address, method, &request)
    }

    /// Returns the status, once it passes a test.
    pub fn status(&mut self, what: &str, is_reached: impl Fn(&Value) -> bool) -> Result<Value> {
        let address = self.berth.address;
        self.wait_for(what, |_| {
            Ok(Some(grpcurl::call(address, "StatusService/Status", &json!({}))?)
                .filter(&is_reached))
        })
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
