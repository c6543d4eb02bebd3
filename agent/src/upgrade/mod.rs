//! Upgrades this agent to the image that its AgentUpgrade names.
//!
//! 1. The agent starts the new image in a trial pod, beside its own Deployment.
//! 2. The trial reaches the hub, and then announces itself on its pod.
//! 3. The agent hands the Lease to the trial, and stands by.
//! 4. Once it has stayed connected, the trial gives the Deployment its image.
//! 5. When that has rolled out, the trial ends, and the Deployment's pod takes the Lease.
//!
//! So the Deployment changes only to an image that has worked. If the trial fails at any step, its
//! Lease runs out and the old agent goes on, which takes no hub.

mod controller;
mod decide;
mod objects;
mod trial;

pub use self::{
    controller::{Controller, Exit},
    trial::prepare_trial,
};
