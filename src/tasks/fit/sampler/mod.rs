//! Draws from a posterior with hundreds of chains, which the device evaluates as the rows of one batch.
//!
//! | Stage | What happens |
//! |---|---|
//! | Tempering | The chains start from the prior, and the likelihood's power rises to 1: sequential Monte Carlo. Each rise weights and resamples the points, fits a mixture to them, and moves the chains apart again |
//! | Scouting | Ascents from the prior look for high peaks that the chains have missed |
//! | Settling | If there are any, the chains spread over those modes, whose points then join the others. The jumps that follow give each mode its weight |
//! | Rehearsal | The moves are recorded that it takes for the chains to forget where they were |
//! | Drawing | Those moves are repeated for each draw. Nothing adapts any more, so this is plain Markov chain Monte Carlo. If the chains have not mixed, it starts again from a longer rehearsal, and if they have lost a peak, from settling there |
//! | Climbing | The power rises further, which gathers the chains at the most probable point |
//!
//! The chains learn from each other, so a few moves do what takes a single chain a thousand steps of warm-up.

mod bearings;
mod clusters;
mod diagnostics;
mod gaussian;
mod likelihood;
mod mixture;
mod moves;
mod plan;
mod point;
mod pool;
mod prior;
mod scouts;
mod stages;
mod state;
mod tuning;
mod walls;

pub(super) use bearings::Bearings;
pub(super) use diagnostics::diagnose;
pub(super) use likelihood::{Likelihood, Phase, Trajectories};
pub(super) use mixture::most_components;
pub(super) use moves::Move;
pub(super) use plan::Plan;
pub(super) use point::{Point, Power};
pub(super) use pool::Pool;
pub(super) use prior::{Normal, Prior};
pub(super) use stages::Sampler;
pub(super) use state::{Stage, State};
pub(super) use tuning::{Record, Tuning};
