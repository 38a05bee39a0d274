//! Stacked bars, as SVG that needs no script and so survives mail and print.

use maud::{Markup, PreEscaped, html};
use plotters::prelude::*;

/// Those of Okabe and Ito, which are told apart by the colour-blind too.
pub const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
    RGBColor(110, 110, 110),
];
pub const GREY: RGBColor = RGBColor(200, 200, 200);
const SIZE: (u32, u32) = (520, 240);

pub struct Series {
    pub name: String,
    pub colour: RGBColor,
    pub values: Vec<f64>,
}

/// `labels` has one for each bar, and is our own text.
pub fn bars(title: &str, labels: &[String], series: &[Series]) -> Markup {
    let mut svg = String::new();
    let is_drawn = draw(&mut svg, labels, series).is_ok();
    html! {
        figure {
            figcaption { (title) }
            @if is_drawn { div role="img" aria-label=(title) { (PreEscaped(svg)) } }
            @if series.len() > 1 {
                p.legend { @for it in series { span { i style={ "background:" (css(it.colour)) } {} (it.name) } " " } }
            }
        }
    }
}

pub fn css(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

fn draw(
    svg: &mut String,
    labels: &[String],
    series: &[Series],
) -> Result<(), Box<dyn std::error::Error>> {
    let height = |place: usize, layers: usize| {
        series[..layers].iter().map(|it| it.values[place]).sum::<f64>()
    };
    let top = (0..labels.len())
        .map(|place| height(place, series.len()))
        .filter(|it| it.is_finite())
        .fold(1e-6, f64::max);
    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(8)
        .margin_right(30)
        .x_label_area_size(24)
        .y_label_area_size(48)
        .build_cartesian_2d(-0.5..labels.len() as f64 - 0.5, 0.0..1.05 * top)?;
    let label = |at: &f64| {
        labels
            .get(*at as usize)
            .filter(|_| at.fract() == 0.0 && *at >= 0.0)
            .cloned()
            .unwrap_or_default()
    };
    let is_brief = labels.iter().all(|it| it.len() < 7);
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .x_labels(labels.len().min(if is_brief { 10 } else { 6 }) + 1)
        .y_labels(5)
        .x_label_formatter(&label)
        .y_label_formatter(&|value| brief(*value))
        .label_style(("sans-serif", 16))
        .axis_style(GREY)
        .draw()?;
    for (layer, it) in series.iter().enumerate() {
        let bar = |place: usize| {
            let corners = [
                (place as f64 - 0.42, height(place, layer)),
                (place as f64 + 0.42, height(place, layer + 1)),
            ];
            Rectangle::new(corners, it.colour.filled())
        };
        chart.draw_series((0..labels.len()).filter(|place| it.values[*place] > 0.0).map(bar))?;
    }
    Ok(area.present()?)
}

fn brief(value: f64) -> String {
    let (value, unit) = match value {
        1e6.. => (value / 1e6, "M"),
        1e3.. => (value / 1e3, "k"),
        _ => (value, ""),
    };
    format!("{}{unit}", (value * 1e4).round() / 1e4)
}
