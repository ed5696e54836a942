//! A profile in the Trace Event format, which Perfetto and Chrome open.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::ops::Range;

use anyhow::Result;
use tinyjson::JsonValue;

use super::gather::Profile;

/// Linux numbers its threads below this, so the tracks of queues start here.
const FIRST_QUEUE: u32 = 1 << 22;

/// One row of the timeline: a thread or a queue.
struct Track<'a> {
    process: u32,
    number: u32,
    title: &'a str,
}

struct Timeline {
    text: Vec<u8>,
    origin: u64,
    tracks: HashSet<(u32, u32)>,
}

pub fn encode(profile: &Profile) -> Result<Vec<u8>> {
    let starts = profile.works.iter().map(|(_, work)| work.given);
    let origin = starts.chain(profile.compilations.iter().map(|it| it.time.start)).min();
    let mut timeline =
        Timeline { text: Vec::new(), origin: origin.unwrap_or(0), tracks: HashSet::new() };
    let mut queues = HashMap::new();
    for &(process, ref work) in &profile.works {
        let next = FIRST_QUEUE + queues.len() as u32;
        let number = *queues.entry((process, work.device, work.queue)).or_insert(next);
        let size = |[x, y, z]: [u64; 3]| text(&format!("{x}x{y}x{z}"));
        let details = [
            work.sizes.map(|[global, _]| ("global size", size(global))),
            work.sizes.map(|[_, local]| ("local size", size(local))),
            work.variant.map(|variant| ("variant", text(profile.text(variant)))),
            work.bytes.map(|bytes| ("bytes", (bytes as f64).into())),
        ];
        let track = Track { process, number, title: profile.text(work.device) };
        let details = object(details.into_iter().flatten());
        timeline.add_slice(&track, profile.text(work.name), &work.time, details)?;
    }
    for it in &profile.compilations {
        let name = it.kernel.map(|kernel| format!("compile {}", profile.text(kernel)));
        let name = name.as_deref().unwrap_or("build a program");
        let track = Track { process: it.process, number: it.thread as u32, title: "compiler" };
        timeline.add_slice(&track, name, &it.time, object([]))?;
    }
    timeline.text.extend(b"\n]\n");
    Ok(timeline.text)
}

impl Timeline {
    fn add_slice(
        &mut self,
        track: &Track,
        name: &str,
        time: &Range<u64>,
        details: JsonValue,
    ) -> Result<()> {
        if self.tracks.insert((track.process, track.number)) {
            let title = object([("name", text(track.title))]);
            self.add_event(
                track,
                [("ph", text("M")), ("name", text("thread_name")), ("args", title)],
            )?;
        }
        let [start, length] = [time.start - self.origin, time.end - time.start]
            .map(|nanoseconds| JsonValue::from(nanoseconds as f64 / 1e3));
        let fields = [
            ("ph", text("X")),
            ("name", text(name)),
            ("ts", start),
            ("dur", length),
            ("args", details),
        ];
        self.add_event(track, fields)
    }

    fn add_event(&mut self, track: &Track, fields: impl IntoIterator<Item = Field>) -> Result<()> {
        let place = [("pid", track.process), ("tid", track.number)];
        let place = place.map(|(key, number)| (key, f64::from(number).into()));
        let separator = if self.text.is_empty() { '[' } else { ',' };
        writeln!(self.text, "{separator}")?;
        Ok(object(fields.into_iter().chain(place)).write_to(&mut self.text)?)
    }
}

type Field = (&'static str, JsonValue);

fn object(fields: impl IntoIterator<Item = Field>) -> JsonValue {
    JsonValue::Object(fields.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
}

fn text(text: &str) -> JsonValue {
    JsonValue::String(text.to_owned())
}
