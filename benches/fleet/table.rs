//! The figures, as a Markdown table and as a chart.

use crate::run::Figures;
use crate::{FLOOR, KRULE};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Figure {
    Converge,
    Cpu,
    Memory,
    RestartMemory,
    ServerCpu,
    Writes,
    Reads,
    RestartWrites,
    RestartCpu,
    ConfigMapEdit,
    StatefulSetEdit,
    RollOut,
    RollOutAtOnce,
    RollOutWriting,
    RollOutWritesAtOnce,
    RollOutWrites,
    EditInRollOut,
    NeutralEditWrites,
    IdleCpu,
    OneRuleWatches,
    FiftyRulesWatches,
    FiftyRulesMemory,
}

/// Each figure's title, unit and decimals.
const ROWS: &[(Figure, &str, &str, usize)] = &[
    (Figure::Converge, "Time to converge", " s", 1),
    (Figure::Cpu, "Controller CPU", " s", 1),
    (Figure::Memory, "Peak memory", " MiB", 0),
    (Figure::RestartMemory, "The same, restarted among 100 unrelated 1 MB Secrets", " MiB", 0),
    (Figure::ServerCpu, "CPU of the API server and etcd, to converge", " s", 1),
    (Figure::Writes, "Writes per parent", "", 1),
    (Figure::Reads, "Reads per parent", "", 1),
    (Figure::RestartWrites, "Writes after a restart", "", 0),
    (Figure::RestartCpu, "CPU of that restart", " s", 2),
    (Figure::ConfigMapEdit, "Parent edit to the update of its ConfigMap", " ms", 1),
    (Figure::StatefulSetEdit, "Parent edit to the update of its StatefulSet", " ms", 1),
    (Figure::RollOut, "Rule edit that changes one child of each parent", " s", 2),
    (Figure::RollOutAtOnce, "The same, with `rollout: false`", " s", 2),
    (Figure::RollOutWriting, "Of the staged one, from the first write to the last", " s", 2),
    (Figure::RollOutWritesAtOnce, "Its writes in the API server at a time", "", 1),
    (Figure::RollOutWrites, "Its writes per parent", "", 2),
    (Figure::EditInRollOut, "Parent edit to its ConfigMap, meanwhile", " ms", 0),
    (Figure::NeutralEditWrites, "Writes for a rule edit that changes nothing", "", 0),
    (Figure::IdleCpu, "Idle CPU, of one core", "%", 2),
    (Figure::OneRuleWatches, "Watches with one rule", "", 0),
    (Figure::FiftyRulesWatches, "Watches with fifty rules", "", 0),
    (Figure::FiftyRulesMemory, "Peak memory with fifty rules, restarted", " MiB", 0),
];

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(f64::NAN)
}

pub fn medians(runs: &[Figures]) -> Figures {
    let figures = runs.iter().flat_map(Figures::keys);
    figures
        .map(|&figure| (figure, median(runs.iter().filter_map(|run| run.get(&figure).copied()).collect())))
        .collect()
}

pub fn markdown(columns: &[(&str, Figures)]) -> String {
    let names: Vec<&str> = columns.iter().map(|(name, _)| *name).collect();
    let mut table = format!("| | {} |\n|---|{}\n", names.join(" | "), "---:|".repeat(names.len()));
    for &(figure, title, unit, decimals) in ROWS {
        let cell = |(_, figures): &(_, Figures)| {
            figures.get(&figure).map(|value| format!("{value:.decimals$}{unit}")).unwrap_or_default()
        };
        let cells: Vec<String> = columns.iter().map(cell).collect();
        if !cells.concat().is_empty() {
            table += &format!("| {title} | {} |\n", cells.join(" | "));
        }
    }
    table
}

/// One panel of bars for each of the first three rows.
pub fn chart(columns: &[(&str, Figures)]) -> String {
    let columns: Vec<_> = columns.iter().filter(|(name, _)| *name != FLOOR).collect();
    let height = 50 + 26 * columns.len();
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='900' height='{height}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n"
    );
    for (row, (name, _)) in columns.iter().enumerate() {
        svg += &format!("<text x='112' y='{}' text-anchor='end'>{name}</text>\n", 54 + 26 * row);
    }
    for (panel, &(figure, title, unit, decimals)) in ROWS.iter().take(3).enumerate() {
        let x = 122 + 260 * panel;
        let values: Vec<f64> =
            columns.iter().map(|(_, figures)| figures.get(&figure).copied().unwrap_or(0.0)).collect();
        let largest = values.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        svg += &format!("<text x='{x}' y='24' font-weight='bold'>{title}</text>\n");
        for (row, ((name, _), value)) in columns.iter().zip(values).enumerate() {
            let (y, width, fill) =
                (40 + 26 * row, value / largest * 180.0, if *name == KRULE { "#1f6feb" } else { "#9aa4af" });
            svg += &format!("<rect x='{x}' y='{y}' width='{width:.0}' height='18' fill='{fill}'/>\n");
            svg += &format!(
                "<text x='{:.0}' y='{}'>{value:.decimals$}{unit}</text>\n",
                x as f64 + width + 6.0,
                y + 14
            );
        }
    }
    svg + "</svg>\n"
}
