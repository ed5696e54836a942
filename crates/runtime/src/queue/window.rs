//! Finds the commands at the front of the line that may be joined, and runs those that are.
#![allow(unsafe_code)]

use std::sync::Arc;

use super::in_flight::{FencePair, InFlight};
use super::scheduler::{Entry, Running, Scheduler, State};
use crate::device::cpu::SubDevice;
use crate::event::Due;
use crate::join::{self, Course, Plan, WINDOW};
use crate::memory::Site;
use crate::sync::{Locked, contain, lock};
use crate::{Command, Event, Result, Stage, process};

impl Scheduler {
    /// Sets a course for the commands from the front of the line, up to `goal` at most.
    pub(super) fn open_window(&self, state: &mut State, goal: Option<&Event>, held: f64) {
        if state.line.len() < 2 || !join::is_on() || state.line[0].command.is_nothing() {
            return;
        }
        let mut commands = Vec::new();
        let mut has_callbacks = false;
        for entry in state.line.iter().take(2 * WINDOW) {
            let Entry { command, event, .. } = entry;
            let waits = !entry.writers.is_empty()
                || self.obstacle(entry).is_some()
                || entry.after.iter().any(|it| it.error().is_some());
            let why = command.why_alone(&self.device).or(if waits {
                Some("it waits for an event from elsewhere")
            } else {
                // Such a callback finds what its own command has left there.
                (has_callbacks && command.uses_exposed_memory()).then_some(
                    "it uses the application's memory, which an earlier callback may read",
                )
            });
            if let Some(why) = why {
                commands.last().inspect(|_| self.planner.note_obstacle(command, why));
                break;
            }
            commands.extend(Some(command).filter(|it| !it.is_nothing()));
            has_callbacks |= event.is_watched();
            if commands.len() == WINDOW || Some(event) == goal {
                break;
            }
        }
        let open = || Ok(self.planner.open(&commands, &self.device, held));
        let course = (commands.len() > 1).then(|| contain(open).ok().flatten()).flatten();
        state.alone = if course.is_some() { 0 } else { commands.len() };
        state.course = course.map(Box::new);
    }

    /// Runs the next `count` commands that do work as one, with the markers among them. The lock is
    /// released meanwhile.
    pub(super) fn run_joined<'a>(
        &'a self,
        mut state: Locked<'a, State>,
        count: usize,
    ) -> Locked<'a, State> {
        let mut course = state.course.take().expect("it has joined them");
        let mut working = state.line.iter().enumerate().filter(|(_, it)| !it.command.is_nothing());
        let (last, _) = working.nth(count - 1).expect("a window's commands stay in the line");
        let entries: Vec<Entry> = state.line.drain(..=last).collect();
        let events = entries.iter().map(|entry| entry.event.clone()).collect();
        state.running = Some(Running { events, may_wait: false });
        drop(state);

        let plan = course.plan();
        let is_timed = self.options.profiling;
        let ends = if is_timed { shares(&entries, &course.weights()) } else { Vec::new() };
        let commands = entries.iter().map(|entry| &entry.command);
        let commands: Vec<&Command> = commands.filter(|it| !it.is_nothing()).collect();
        let mut started = None;
        let mut start = || {
            entries.iter().for_each(|entry| entry.event.stamp(Stage::Submitted, process::now));
            started = Some((process::now(), None));
            let fence = self.start(&entries[0].event)?;
            started = Some((process::now(), fence));
            Ok(())
        };
        let outcome = contain(|| {
            let _member = self.device.driver().as_sub_device().map(SubDevice::enter);
            let site = Site { device: &self.device, stream: &*self.stream };
            // SAFETY: the entries are kept until their fence, or until the stream has done all.
            unsafe { course.run_joined(&commands, site, &mut start)? };
            self.stream.fences().map(|fences| fences.insert(is_timed).map(Arc::from)).transpose()
        });
        if outcome.is_err() {
            course.abandon();
            // A part of the work may be under way, and the commands hold its memory.
            let _ = self.stream.synchronize();
        }
        let Some((began, start)) = started else {
            state = lock(&self.state);
            entries.into_iter().rev().for_each(|entry| state.line.push_front(entry));
            (state.course, state.running) = (Some(course), None);
            return state;
        };

        let mut due = Due::default();
        let share =
            |index: usize| [index, index + 1].map(|at| ends.get(at).copied().unwrap_or(0.0));
        if let Ok(Some(end)) = &outcome {
            state = lock(&self.state);
            for (index, Entry { serial, command, event, .. }) in entries.into_iter().enumerate() {
                if index > 0 {
                    due.append(event.advance(Stage::Submitted));
                }
                let fences = FencePair {
                    start: start.clone(),
                    end: Arc::clone(end),
                    share: share(index),
                    plans: plan.iter().cloned().collect(),
                };
                state.in_flight.push_back(InFlight { serial, command, event, fences });
            }
            due.append(state.promote_first_flight());
        } else {
            let times = [began, process::now()];
            for (index, Entry { command, event, .. }) in entries.into_iter().enumerate() {
                event.stamp_share(times, share(index));
                due.append(event.advance(Stage::Running));
                drop(command);
                due.append(self.conclude(&event, outcome.clone().map(drop)).1);
            }
            state = lock(&self.state);
        }
        state.course = Some(course).filter(|course| !course.is_over() && outcome.is_ok());
        self.stop_running(state, due)
    }

    /// Gives the parts of a batch to the stream, joined as the commands of the line would be.
    ///
    /// # Safety
    /// They are kept, with what is added to `plans`, until the stream has done the work.
    pub(super) unsafe fn submit_batch(
        &self,
        parts: &mut [Command],
        site: Site,
        plans: &mut Vec<Arc<Plan>>,
    ) -> Result<()> {
        let mut parts: Vec<_> = parts.iter_mut().filter(|part| !part.is_nothing()).collect();
        let mut rest = &mut parts[..];
        let mut course = None::<Course>;
        while !rest.is_empty() {
            if course.as_ref().is_none_or(Course::is_over) {
                let window = rest.iter().map(|part| &**part).take(WINDOW);
                let window: Vec<_> =
                    window.take_while(|it| it.why_alone(site.device).is_none()).collect();
                let is_worth = window.len() > 1 && join::is_on();
                course = is_worth.then(|| self.planner.open(&window, site.device, 0.0)).flatten();
                plans.extend(course.as_ref().and_then(Course::plan));
                if course.is_none() {
                    let (alone, later) = rest.split_at_mut(window.len().max(1));
                    // SAFETY: our caller's promise.
                    alone.iter_mut().try_for_each(|part| unsafe { part.submit(site) })?;
                    rest = later;
                }
            }
            let Some(course) = &mut course else { continue };
            let Some(count) = course.joined() else {
                // SAFETY: our caller's promise.
                course.run_alone(site.stream, || unsafe { rest[0].submit(site) })?;
                rest = &mut rest[1..];
                continue;
            };
            let commands: Vec<_> = rest[..count].iter().map(|part| &**part).collect();
            let mut has_started = false;
            let mut start = || {
                has_started = true;
                Ok(())
            };
            // SAFETY: they are the window's next, and our caller keeps them.
            let outcome = unsafe { course.run_joined(&commands, site, &mut start) };
            if has_started {
                outcome?;
                rest = &mut rest[count..];
            }
        }
        Ok(())
    }
}

/// The fractions of their common time at which each entry starts, and at which the last ends. `weights`
/// are what those that do work have taken alone, or zeros.
fn shares(entries: &[Entry], weights: &[f32]) -> Vec<f64> {
    let is_known = weights.iter().all(|&weight| weight > 0.0);
    let mut weights = weights.iter().map(|&weight| if is_known { f64::from(weight) } else { 1.0 });
    let mut ends = vec![0.0];
    for entry in entries {
        let weight = if entry.command.is_nothing() { None } else { weights.next() };
        ends.push(ends[ends.len() - 1] + weight.unwrap_or(0.0));
    }
    ends.iter().map(|end| end / ends[entries.len()]).collect()
}
