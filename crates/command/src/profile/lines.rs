//! The slowest lines of the costliest kernels.

use std::collections::HashMap;
use std::fmt::Write;

use addr2line::gimli::{self, EndianSlice, LittleEndian};
use anyhow::Result;
use object::{Object, ObjectSection};

use super::gather::{Code, Profile};
use super::table::{Row, percent};
use crate::source::SourceLines;

/// A kernel with less of the time is not worth looking into.
const LEAST_SHARE: f64 = 0.05;

/// Fewer samples than this say nothing.
const FEWEST_SAMPLES: u64 = 10;

/// A file and a line. `None` is for code that the compiler has added.
type Place = Option<(String, u32)>;

pub fn render(profile: &Profile, rows: &[Row], most: usize) -> Result<String> {
    let total: f64 = rows.iter().map(|row| row.seconds).sum();
    let mut sources = SourceLines::default();
    let mut text = String::new();
    for row in rows.iter().filter(|row| most > 0 && row.seconds >= LEAST_SHARE * total) {
        // For each line: its samples, and the code that has the most of them, with that number.
        let mut lines = HashMap::<Place, (u64, &Code, u64)>::new();
        for code in profile.codes.iter().filter(|code| code.kernel == row.name) {
            for (place, count) in samples_by_line(code)? {
                let line = lines.entry(place).or_insert((0, code, 0));
                line.0 += count;
                if count > line.2 {
                    (line.1, line.2) = (code, count);
                }
            }
        }
        let samples: u64 = lines.values().map(|line| line.0).sum();
        if samples < FEWEST_SAMPLES || lines.keys().all(Option::is_none) {
            continue;
        }
        let mut lines = Vec::from_iter(lines);
        lines.sort_by(|a, b| b.1.0.cmp(&a.1.0).then_with(|| a.0.cmp(&b.0)));
        writeln!(text, "\n{}, from {samples} samples", profile.text(row.name))?;
        let mut latest_file = None;
        let noticeable = lines.iter().take(most).filter(|(_, line)| 100 * line.0 >= samples);
        for (place, (count, code, _)) in noticeable {
            let share = percent(*count as f64 / samples as f64);
            let Some((file, line)) = place else {
                writeln!(text, "{share:>6}       | (loops over work-items, and other added code)")?;
                continue;
            };
            if latest_file.replace(file) != Some(file) {
                writeln!(text, "  {file}")?;
            }
            writeln!(text, "{share:>6} {line:5} | {}", sources.get(file, *line))?;
            let remarks = code.remarks.iter().filter(|it| (&it.file, it.line) == (file, *line));
            let mut remarks: Vec<&str> = remarks.map(|remark| &*remark.text).collect();
            remarks.sort_unstable();
            remarks.dedup();
            remarks.iter().try_for_each(|remark| writeln!(text, "{:12} = {remark}", ""))?;
        }
    }
    Ok(text)
}

fn samples_by_line(code: &Code) -> Result<HashMap<Place, u64>> {
    let file = object::read::elf::ElfFile64::<object::Endianness>::parse(&*code.image)?;
    let section = |id: gimli::SectionId| {
        let data = file.section_by_name(id.name()).map(|section| section.data()).transpose()?;
        anyhow::Ok(EndianSlice::new(data.unwrap_or_default(), LittleEndian))
    };
    let tables = addr2line::Context::from_dwarf(gimli::Dwarf::load(section)?)?;
    let mut lines = HashMap::new();
    for &(address, count) in &code.samples {
        // A thread is interrupted once the instruction that held it up has finished.
        let location = tables.find_location(address - 1)?;
        let place = location.and_then(|it| Some((it.file?.to_owned(), it.line?)));
        *lines.entry(place).or_default() += count;
    }
    Ok(lines)
}
