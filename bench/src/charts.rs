//! The two charts of docs/performance.md.

use std::path::Path;

use plotters::prelude::*;

use crate::measure::quantile;

const COLORS: [RGBColor; 3] = [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(150, 150, 150)];
const FONT: (&str, u32) = ("sans-serif", 16);

fn canvas(file: &Path) -> DrawingArea<SVGBackend<'_>, plotters::coord::Shift> {
    let canvas = SVGBackend::new(file, (800, 400)).into_drawing_area();
    canvas.fill(&WHITE).unwrap();
    canvas
}

fn swatch(side: usize) -> impl Fn((i32, i32)) -> Rectangle<(i32, i32)> {
    move |(x, y)| Rectangle::new([(x, y - 5), (x + 14, y + 5)], COLORS[side].filled())
}

fn legend<'a, 'b: 'a>(chart: &mut ChartContext<'a, SVGBackend<'b>, impl CoordTranslate>) {
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(FONT)
        .background_style(WHITE)
        .draw()
        .unwrap();
}

/// Each group has the seconds of pg_ttl, of the best batched SQL, and of SQL that never waits.
pub fn drain(file: &Path, groups: &[(String, [f64; 3])]) {
    let (canvas, longest) = (canvas(file), groups.iter().flat_map(|group| group.1).fold(0.0, f64::max));
    let mut chart = ChartBuilder::on(&canvas);
    chart
        .caption("Deleting 1,000,000 of 2,000,000 rows", ("sans-serif", 20))
        .margin(12)
        .x_label_area_size(30)
        .y_label_area_size(55);
    let mut chart = chart.build_cartesian_2d(-0.5..groups.len() as f64 - 0.5, 0.0..longest * 1.42).unwrap();
    let name = |x: &f64| groups.get(x.round() as usize).map_or(String::new(), |group| group.0.clone());
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh()
        .max_light_lines(0)
        .x_labels(groups.len() + 1)
        .x_label_formatter(&name)
        .y_desc("seconds")
        .label_style(FONT)
        .draw()
        .unwrap();
    for (side, label) in ["pg_ttl", "best batched SQL", "batched SQL with SKIP LOCKED"].into_iter().enumerate() {
        let bars = groups.iter().enumerate().map(|(at, group)| (at as f64 - 0.39 + side as f64 * 0.26, group.1[side]));
        let rectangles = bars.clone().map(|(x, y)| Rectangle::new([(x, 0.0), (x + 0.24, y)], COLORS[side].filled()));
        chart.draw_series(rectangles).unwrap().label(label).legend(swatch(side));
        chart
            .draw_series(bars.map(|(x, y)| Text::new(format!("{y:.2}"), (x + 0.04, y + longest * 0.07), FONT)))
            .unwrap();
    }
    legend(&mut chart);
}

/// Each series is latencies in milliseconds.
pub fn latency(file: &Path, series: Vec<(&str, Vec<f64>)>) {
    // The x axis counts nines: 1 is the 90th percentile and 3 the 99.9th.
    let fraction = |nines: f64| 1.0 - 10f64.powf(-nines);
    let curve = |mut values: Vec<f64>| {
        (6..=60).map(|step| f64::from(step) / 20.0).map(|x| (x, quantile(&mut values, fraction(x)))).collect()
    };
    let curves: Vec<(&str, Vec<(f64, f64)>)> =
        series.into_iter().map(|(label, values)| (label, curve(values))).collect();
    let (canvas, longest) =
        (canvas(file), curves.iter().flat_map(|curve| &curve.1).map(|point| point.1).fold(0.0, f64::max));
    let mut chart = ChartBuilder::on(&canvas);
    chart
        .caption("pgbench latency on a saturated server with a backlog", ("sans-serif", 20))
        .margin(20)
        .x_label_area_size(45)
        .y_label_area_size(55);
    let mut chart = chart.build_cartesian_2d(0.3..3.0, 0.0..longest * 1.05).unwrap();
    let percentile = |x: &f64| format!("{:.1}", fraction(*x) * 100.0);
    let mut mesh = chart.configure_mesh();
    mesh.max_light_lines(0)
        .x_labels(4)
        .x_label_formatter(&percentile)
        .x_desc("percentile")
        .y_desc("milliseconds")
        .label_style(FONT)
        .draw()
        .unwrap();
    for ((label, points), side) in curves.into_iter().zip([2, 0, 1]) {
        chart
            .draw_series(LineSeries::new(points, COLORS[side].stroke_width(2)))
            .unwrap()
            .label(label)
            .legend(swatch(side));
    }
    legend(&mut chart);
}
