//! A timeline as a picture: nested stages above, the slowest libraries below.

use myld::trace::Stage;

use super::report::Report;
use super::stage::{colour, meaning};
use super::timeline::Timeline;
use super::{ms, short_name};

const WIDTH: f64 = 1200.0;
const MARGIN: f64 = 20.0;
const ROW: f64 = 24.0;
/// Roughly, at the font size in use.
const LETTER: f64 = 7.0;
/// Narrower bars would only make the file large.
const THINNEST: f64 = 0.05;
const LIBRARIES: usize = 12;
const NAME_COLUMN: f64 = 300.0;
const FIGURE_COLUMN: f64 = 200.0;

pub fn draw(timeline: &Timeline, report: &Report) -> String {
    let mut picture = Picture { elements: Vec::new(), y: MARGIN };
    picture.heading(&report.headline());
    picture.legend(report);
    picture.axis(report.loading.ns);
    picture.spans(timeline, report.loading.ns);
    picture.heading("The slowest files");
    picture.libraries(report);
    let (height, elements) = (picture.y + MARGIN, picture.elements.join("\n"));
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}"
 font-family="sans-serif" font-size="12" fill="#1f2328">
<rect width="100%" height="100%" fill="white"/>
{elements}
</svg>
"##
    )
}

/// Names come with their control characters escaped already. XML forbids two more.
fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

/// As much of `text` as fits, or nothing if that is too little to read.
fn fit(text: &str, width: f64) -> Option<String> {
    match (width / LETTER) as usize {
        room if text.chars().count() <= room => Some(text.to_owned()),
        ..6 => None,
        room => Some(text.chars().take(room - 1).chain(['…']).collect()),
    }
}

/// Drawn row by row; `y` is the top of the current one.
struct Picture {
    elements: Vec<String>,
    y: f64,
}

impl Picture {
    fn text(&mut self, x: f64, top: f64, attributes: &str, text: &str) {
        self.elements.push(format!(r#"<text x="{x:.1}" y="{:.1}" {attributes}>{}</text>"#, top + 15.0, escape(text)));
    }

    fn bar(&mut self, x: f64, top: f64, width: f64, stage: Stage, tooltip: &str) {
        let (height, fill, tooltip) = (ROW - 2.0, colour(stage), escape(tooltip));
        // Wide bars give up a little, so that neighbours of one colour stay apart.
        let width = if width > 3.0 { width - 0.7 } else { width };
        let shape = format!(r#"x="{x:.2}" y="{top}" width="{width:.2}" height="{height}" fill="{fill}""#);
        self.elements.push(format!("<rect {shape}><title>{tooltip}</title></rect>"));
    }

    fn heading(&mut self, text: &str) {
        self.text(MARGIN, self.y, r#"font-size="16" font-weight="bold""#, text);
        self.y += 1.4 * ROW;
    }

    fn legend(&mut self, report: &Report) {
        let mut x = MARGIN;
        for used in &report.stages {
            let stage = used.stage.0;
            let text = format!("{} {:.2} ms", stage.name(), ms(used.cost.ns));
            self.bar(x, self.y, 12.0, stage, meaning(stage));
            self.text(x + 16.0, self.y, "", &text);
            x += 26.0 + LETTER * text.len() as f64;
        }
        self.y += 1.5 * ROW;
    }

    fn axis(&mut self, total_ns: u64) {
        let mut steps = (3..19).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = steps.find(|step| total_ns / step < 12).unwrap_or(total_ns);
        for ns in (0..total_ns - total_ns / 25).step_by(step as usize) {
            let x = MARGIN + ns as f64 * scale(total_ns);
            self.elements.push(format!(r##"<path d="M{x:.1} {}v{}" stroke="#8c959f"/>"##, self.y + 4.0, ROW - 6.0));
            self.text(x + 4.0, self.y, r##"fill="#59636e""##, &format!("{} ms", ms(ns)));
        }
        self.y += ROW;
    }

    /// Launches and dlopen calls stand end to end: the time between them is the program's own, and could dwarf them.
    fn spans(&mut self, timeline: &Timeline, total_ns: u64) {
        let (mut starts, mut next) = (Vec::new(), 0u64);
        for span in &timeline.spans {
            let start = if span.depth == 0 {
                let after = next.saturating_add(span.whole.ns);
                std::mem::replace(&mut next, after)
            } else {
                starts[span.outermost] + (span.start.ns - timeline.spans[span.outermost].start.ns)
            };
            starts.push(start);
            let (x, width) = (MARGIN + start as f64 * scale(total_ns), span.whole.ns as f64 * scale(total_ns));
            let (top, label) = (self.y + span.depth as f64 * ROW, span.label());
            if width >= THINNEST {
                let tooltip = format!("{label}: {:.3} ms, {} page faults", ms(span.whole.ns), span.whole.faults);
                self.bar(x, top, width, span.stage, &tooltip);
            }
            // Where room is short, the colour tells the stage.
            let room = width - 6.0;
            let is_long = label.chars().count() as f64 * LETTER > room;
            let caption = span.file.as_deref().filter(|_| is_long).map_or(label, short_name);
            if let Some(caption) = fit(&caption, room) {
                self.text(x + 3.0, top, "", &caption);
            }
        }
        self.y += (timeline.spans.iter().map(|span| span.depth).max().unwrap_or(0) + 2) as f64 * ROW;
    }

    fn libraries(&mut self, report: &Report) {
        let slowest = report.libraries.first().map_or(1, |library| library.ns.max(1));
        let scale = (WIDTH - NAME_COLUMN - FIGURE_COLUMN) / slowest as f64;
        for library in report.libraries.iter().take(LIBRARIES) {
            let name = fit(&short_name(&library.file), NAME_COLUMN - MARGIN).unwrap_or_default();
            self.text(NAME_COLUMN - 8.0, self.y, r#"text-anchor="end""#, &name);
            let parts = [(Stage::Map, library.map_ns), (Stage::Bind, library.bind_ns), (Stage::Init, library.init_ns)];
            let mut x = NAME_COLUMN;
            for (stage, ns) in parts {
                self.bar(x, self.y, ns as f64 * scale, stage, &format!("{} {:.3} ms", stage.name(), ms(ns)));
                x += ns as f64 * scale;
            }
            self.text(x + 6.0, self.y, "", &format!("{:.2} ms, {} KiB dirty", ms(library.ns), library.dirty_kib));
            self.y += ROW;
        }
    }
}

/// Pixels for each nanosecond.
fn scale(total_ns: u64) -> f64 {
    (WIDTH - 2.0 * MARGIN) / total_ns.max(1) as f64
}
