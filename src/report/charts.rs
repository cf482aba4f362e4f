//! The report's charts, as SVG. The style sheet replaces their colors with the theme's.

use std::error::Error;

use crate::time::zoned;
use maud::Html;
use plotters::coord::Shift;
use plotters::prelude::*;
use rota_model::Timestamp;
use rota_report::{Use, WEEKDAYS, WaitKind, Week, percent};

const WIDTH: u32 = 560;
const INK: RGBColor = RGBColor(0, 0, 255);
const FONT: (&str, u32) = ("sans-serif", 15);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// Drawing into a string does not fail.
fn draw(
    height: u32,
    paint: impl FnOnce(&mut ChartBuilder<'_, '_, SVGBackend<'_>>) -> Result<(), Box<dyn Error>>,
) -> Html {
    let mut svg = String::new();
    {
        let area: Area<'_> = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        let _ = paint(
            ChartBuilder::on(&area)
                .margin(8)
                .margin_right(30)
                .x_label_area_size(22)
                .y_label_area_size(44),
        );
    }
    Html::from_already_escaped(svg)
}

pub fn waits(kinds: &[WaitKind]) -> Html {
    draw(190, |builder| {
        let mut chart =
            builder.build_cartesian_2d((0..kinds.len() - 1).into_segmented(), 0.0..1.0)?;
        let label = |at: &SegmentValue<usize>| {
            if let SegmentValue::CenterOf(at) = at {
                kinds.get(*at).map(WaitKind::label).unwrap_or_default()
            } else {
                String::new()
            }
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .y_max_light_lines(0)
            .label_style(FONT)
            .y_labels(3)
            .x_label_formatter(&label)
            .y_label_formatter(&|share| percent(*share))
            .draw()?;
        chart.draw_series(
            Histogram::vertical(&chart)
                .style(INK.filled())
                .data(kinds.iter().map(|kind| kind.share).enumerate()),
        )?;
        Ok(())
    })
}

pub fn over_time(Use { series, step_seconds, .. }: &Use) -> Html {
    draw(150, |builder| {
        let (first, last) = series.first().zip(series.last()).ok_or("no points")?;
        // In steps, so that labels fall on whole hours or days.
        let position = |seconds: u64| (seconds - first.unix_seconds) / step_seconds;
        let steps = position(last.unix_seconds) + 1;
        let form = if steps * step_seconds > 5 * 86_400 { "%b %-d" } else { "%a %R" };
        let label = |at: &u64| {
            zoned(Timestamp((first.unix_seconds + at * step_seconds) * 1000))
                .strftime(form)
                .to_string()
        };
        let mut chart = builder.build_cartesian_2d(0..steps, 0.0..1.0)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .y_max_light_lines(0)
            .label_style(FONT)
            .x_labels(7)
            .y_labels(3)
            .x_label_formatter(&label)
            .y_label_formatter(&|share| percent(*share))
            .draw()?;
        let corners = series
            .iter()
            .flat_map(|point| [0, 1].map(|end| (position(point.unix_seconds) + end, point.share)));
        chart.draw_series(AreaSeries::new(corners, 0.0, INK.mix(0.35)).border_style(INK))?;
        Ok(())
    })
}

/// `most` has the full color.
pub fn week(week: &Week, most: f64) -> Html {
    draw(190, |builder| {
        let mut chart = builder.build_cartesian_2d(0..24usize, (0..6usize).into_segmented())?;
        let day = |at: &SegmentValue<usize>| {
            if let SegmentValue::CenterOf(at @ ..7) = at {
                WEEKDAYS[6 - at][..3].into()
            } else {
                String::new()
            }
        };
        chart
            .configure_mesh()
            .disable_mesh()
            .label_style(FONT)
            .x_labels(13)
            .y_label_formatter(&day)
            .draw()?;
        let cells = week.iter().rev().enumerate().flat_map(|(row, hours)| {
            hours.iter().enumerate().filter_map(move |(hour, amount)| {
                let corners =
                    [(hour, SegmentValue::Exact(row)), (hour + 1, SegmentValue::Exact(row + 1))];
                let mut cell =
                    Rectangle::new(corners, INK.mix(0.07 + 0.93 * (*amount)? / most).filled());
                cell.set_margin(1, 1, 1, 1);
                Some(cell)
            })
        });
        chart.draw_series(cells)?;
        Ok(())
    })
}
