//! The results, as Markdown tables with a column for each cluster.

use std::fmt;

use crate::measure::Measurement;
use crate::workloads::Outcome;

pub struct Report {
    clusters: Vec<String>,
    /// The outcomes are in the order of the clusters.
    rows: Vec<(&'static str, Vec<Outcome>)>,
}

impl Report {
    pub fn new(clusters: Vec<String>) -> Report {
        Report { clusters, rows: Vec::new() }
    }

    pub fn add(&mut self, title: &'static str, outcomes: Vec<Outcome>) {
        self.rows.push((title, outcomes));
    }

    fn write_rates(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut header = vec!["Workload".to_owned()];
        header.extend(self.clusters.iter().map(|cluster| format!("{cluster}, per second")));
        header.extend((self.clusters.len() > 1).then(|| "Ratio".into()));
        header.extend(["p99, ms".into(), "Server CPU, µs each".into()]);
        write_header(out, &header)?;
        for (title, outcomes) in &self.rows {
            let runs: Vec<_> = outcomes.iter().map(|outcome| &outcome.measurement).collect();
            let each = |figure: fn(&Measurement) -> Option<f64>| {
                runs.iter().map(|run| figure(run).map_or("-".into(), number)).collect::<Vec<_>>()
            };
            let mut row = vec![title.to_string()];
            row.extend(each(|run| Some(run.per_second())));
            row.extend(runs.get(1).map(|peer| format!("{:.1}x", runs[0].per_second() / peer.per_second())));
            row.push(each(|run| Some(run.latency_millis(0.99))).join(" / "));
            row.push(each(|run| Some(run.cpu?.as_secs_f64() * 1e6 / run.units as f64)).join(" / "));
            write_row(out, &row)?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.rows.is_empty() {
            self.write_rates(out)?;
        }
        for (title, outcomes) in self.rows.iter().filter(|(_, outcomes)| !outcomes[0].details.is_empty()) {
            writeln!(out)?;
            write_header(out, &[&[title.to_string()], &self.clusters[..]].concat())?;
            for (index, (label, _)) in outcomes[0].details.iter().enumerate() {
                let figures = outcomes.iter().map(|outcome| number(outcome.details[index].1));
                write_row(out, &[label.to_string()].into_iter().chain(figures).collect::<Vec<_>>())?;
            }
        }
        Ok(())
    }
}

fn write_header(out: &mut fmt::Formatter<'_>, cells: &[String]) -> fmt::Result {
    write_row(out, cells)?;
    writeln!(out, "| --- |{}", " ---: |".repeat(cells.len() - 1))
}

fn write_row(out: &mut fmt::Formatter<'_>, cells: &[String]) -> fmt::Result {
    writeln!(out, "| {} |", cells.join(" | "))
}

/// Decimals where the figure is small, and commas where it is large.
fn number(value: f64) -> String {
    match value {
        ..10.0 => format!("{value:.2}"),
        10.0..100.0 => format!("{value:.1}"),
        _ => {
            let digits = format!("{value:.0}");
            let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
            groups.collect::<Vec<_>>().join(",")
        }
    }
}

#[test]
fn numbers_are_easy_to_read() {
    assert_eq!([0.123, 38.26, 999.6, 2_812_345.0].map(number), ["0.12", "38.3", "1,000", "2,812,345"]);
}
