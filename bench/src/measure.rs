//! Runs an operation from many clients, and measures it.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use hdrhistogram::Histogram;

use crate::cluster::Cluster;

/// Lets the driver open its connections, and the servers fill their caches.
const WARM_UP: Duration = Duration::from_millis(500);

pub struct Measurement {
    /// Operations or documents, as the workload counts them.
    pub units: i64,
    pub elapsed: Duration,
    pub cpu: Option<Duration>,
    latency_micros: Histogram<u64>,
}

impl Measurement {
    pub fn per_second(&self) -> f64 {
        self.units as f64 / self.elapsed.as_secs_f64()
    }

    pub fn latency_millis(&self, quantile: f64) -> f64 {
        self.latency_micros.value_at_quantile(quantile) as f64 / 1000.0
    }
}

/// Each client runs `operation` with the next of `inputs` until they end. An operation returns the units that it did.
pub async fn for_each<T>(
    cluster: &Cluster,
    clients: usize,
    inputs: impl Iterator<Item = T>,
    operation: impl AsyncFn(T) -> Result<i64>,
) -> Result<Measurement> {
    let (inputs, units, latency_micros) = (RefCell::new(inputs), Cell::new(0), RefCell::new(Histogram::new(3)?));
    let next_input = || inputs.borrow_mut().next();
    let client = async || {
        while let Some(input) = next_input() {
            let started = Instant::now();
            let done = operation(input).await?;
            latency_micros.borrow_mut().record(started.elapsed().as_micros() as u64)?;
            units.set(units.get() + done);
        }
        anyhow::Ok(())
    };
    let (cpu_before, started) = (cluster.cpu_time()?, Instant::now());
    try_join_all((0..clients).map(|_| client())).await?;
    let elapsed = started.elapsed();
    let cpu = cluster.cpu_time()?.zip(cpu_before).map(|(after, before)| after.saturating_sub(before));
    Ok(Measurement { units: units.get(), elapsed, cpu, latency_micros: latency_micros.into_inner() })
}

/// Warms up, and then measures for `duration`.
pub async fn repeat(
    cluster: &Cluster,
    clients: usize,
    duration: Duration,
    operation: impl AsyncFn() -> Result<i64>,
) -> Result<Measurement> {
    let run = async |duration| {
        let deadline = Instant::now() + duration;
        for_each(cluster, clients, as_long_as(|| Instant::now() < deadline), async |()| operation().await).await
    };
    run(WARM_UP).await?;
    run(duration).await
}

/// The inputs of an operation that takes none.
pub fn as_long_as(condition: impl Fn() -> bool) -> impl Iterator<Item = ()> {
    std::iter::from_fn(move || condition().then_some(()))
}
