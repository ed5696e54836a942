//! Has each thread of a parallel loop say what it works on, for a profile.
//!
//! ```text
//! switch to f                  switch to f
//! parallel y: f(y)       =>    switch to none
//!                              parallel y: switch to f; f(y); switch to none
//!                              switch to f
//! ```

use super::tree::{Loop, LoopMode, Stmt};
use crate::Service;

/// `current` is the function that is charged as `body` starts, and then as it ends.
pub(super) fn mark_tasks(
    services: &mut Vec<Service>,
    body: &mut Vec<Stmt>,
    current: &mut Option<usize>,
) {
    for mut stmt in std::mem::take(body) {
        match &mut stmt {
            Stmt::Serve(number, ..) => {
                if let Service::Switch { func, .. } = services[*number] {
                    *current = func;
                }
            }
            Stmt::For(Loop { kind: LoopMode::Parallel, body: task, .. }) => {
                let [idle, busy] = [None, *current].map(|func| {
                    services.push(Service::Switch { func, starts: false });
                    Stmt::Serve(services.len() - 1, Vec::new(), Vec::new())
                });
                task.insert(0, busy.clone());
                task.push(idle.clone());
                body.extend([idle, stmt, busy]);
                continue;
            }
            Stmt::For(Loop { kind: LoopMode::Remote | LoopMode::Lanes(_), .. }) => {}
            Stmt::For(inner) => mark_tasks(services, &mut inner.body, current),
            Stmt::If { then, otherwise, .. } => {
                mark_tasks(services, otherwise, &mut current.clone());
                mark_tasks(services, then, current);
            }
            _ => {}
        }
        body.push(stmt);
    }
}
