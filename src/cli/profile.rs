//! `--profile`: where the time of a step goes.

use super::terminal::{duration, print};
use crate::Device;
use crate::engine::Machine;
use crate::error::Result;
use crate::graph::Program;

#[derive(clap::Args)]
pub(super) struct ProfileArgs {
    /// First time each kernel of a step, and print the table
    #[arg(long, help_heading = "Results")]
    profile: bool,
}

impl ProfileArgs {
    pub fn print(&self, program: &Program, device: &Device) -> Result<()> {
        if !self.profile {
            return Ok(());
        }
        let kernels = Machine::compile(program, device)?.profile()?;
        let total: f64 = kernels.iter().map(|kernel| kernel.seconds).sum();
        let row = |name: &str, seconds: f64, flops: u64, bytes: u64| {
            let [flops, bytes] = [flops, bytes].map(|amount| amount as f64 / seconds.max(1e-12) / 1e9);
            let (time, share) = (duration(seconds), 100.0 * seconds / total.max(1e-12));
            print(format_args!("{time:>10} {share:>5.1}% {flops:>9.2} {bytes:>8.2}  {name}"))
        };
        print(format_args!("{:>10} {:>6} {:>9} {:>8}  kernel", "time", "share", "GFLOP/s", "GB/s"))?;
        kernels.iter().try_for_each(|kernel| row(&kernel.name, kernel.seconds, kernel.flops, kernel.bytes))?;
        let (flops, bytes) = kernels.iter().fold((0, 0), |sums, kernel| (sums.0 + kernel.flops, sums.1 + kernel.bytes));
        row(&format!("all {} kernels", kernels.len()), total, flops, bytes)
    }
}
