//! The directions along which the clusters of a cloud of points are likeliest to show a gap.

use super::gaussian::{Gaussian, Weighted, dot};
use super::mixture::Mixture;

/// About this many points decide where the clusters lie.
const JURY: usize = 1000;

pub(crate) struct Bearings {
    /// The points, moved and sheared so that their covariance is the identity.
    white: Vec<Vec<f64>>,
    /// The centres of their clusters. Among white points, each is Fisher's discriminant of its cluster from the rest.
    centres: Vec<Vec<f64>>,
}

impl Bearings {
    pub fn new(mut points: Vec<Vec<f64>>) -> Self {
        let jury = points.iter().step_by(points.len().div_ceil(JURY));
        let jury: Vec<_> = jury.map(|place| Weighted { place, weight: 1.0 }).collect();
        let whole = Gaussian::fit(&jury);
        let mut centres: Vec<_> = Mixture::fit(&jury).gaussians().iter().map(|cluster| cluster.mean.clone()).collect();
        for place in points.iter_mut().chain(&mut centres) {
            whole.whiten(&place.clone(), place);
        }
        Self { white: points, centres }
    }

    /// For each direction, how far along it each point lies. The white axes follow the clusters' directions.
    pub fn views(&self) -> impl Iterator<Item = Vec<f64>> {
        let towards = |centre: &Vec<f64>| self.white.iter().map(|place| dot(place, centre)).collect();
        let along = |axis: usize| self.white.iter().map(|place| place[axis]).collect();
        self.centres.iter().map(towards).chain((1..self.white[0].len()).map(along))
    }
}
