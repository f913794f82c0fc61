//! Ends the processes that a program has started, when its request ends.
//!
//! Each program leads a process group, which takes care of most. On Linux the runtime also inherits
//! orphans, and so finds those that have left the group, as `setsid` and `timeout` do.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, waitpid};
use tokio::process::{Child, Command};

use crate::native::process::children_of_this_thread;

/// Every process of a request inherits this variable, which tells whose an orphan is.
const INVOCATION_ID_VARIABLE: &str = "FISSILE_INVOCATION";
const DELAY_BETWEEN_KILL_ROUNDS: Duration = Duration::from_millis(1);
/// A process that survives this many rounds, such as one stuck in the kernel, is left for a later request.
const MAX_KILL_ROUNDS: usize = 1000;

static NEXT_INVOCATION_ID: AtomicU64 = AtomicU64::new(0);
/// The process id of each program that is running, by its invocation id.
static RUNNING_PROGRAMS: Mutex<BTreeMap<u64, Pid>> = Mutex::new(BTreeMap::new());

/// A program and its descendants. Dropping it kills the program's group.
pub(super) struct ProcessTree {
    pub(super) child: Child,
    group: Pid,
    invocation_id: u64,
    is_group_killed: bool,
}

impl ProcessTree {
    pub(super) fn spawn(mut command: Command) -> io::Result<Self> {
        let invocation_id = NEXT_INVOCATION_ID.fetch_add(1, Relaxed);
        command.env(INVOCATION_ID_VARIABLE, invocation_id.to_string());
        // The program leads a new group, whose id is the program's own.
        command.process_group(0);

        // The runtime has one thread, so nothing can take the child for an orphan before it is listed.
        let child = command.spawn()?;
        let pid = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        let pid = pid.ok_or_else(|| io::Error::other("it has no process id"))?;
        RUNNING_PROGRAMS.lock().insert(invocation_id, pid);

        Ok(Self { child, group: pid, invocation_id, is_group_killed: false })
    }

    /// Kills whatever is left, and returns once it is gone.
    pub(super) async fn kill_all(&mut self) {
        self.kill_group();
        _ = self.child.kill().await;
        RUNNING_PROGRAMS.lock().remove(&self.invocation_id);

        // When an orphan dies, its own children become orphans, so this repeats until a round finds none.
        for _ in 0..MAX_KILL_ROUNDS {
            let has_found_any = reap_or_kill_orphans();
            if !has_found_any {
                return;
            }
            tokio::time::sleep(DELAY_BETWEEN_KILL_ROUNDS).await;
        }
    }

    fn kill_group(&mut self) {
        // The group is killed only once, since its id may be given to another process when it is empty.
        if !self.is_group_killed {
            self.is_group_killed = true;
            _ = kill_process_group(self.group, Signal::KILL);
        }
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        self.kill_group();
    }
}

/// Reaps the orphans that have ended, and kills those whose requests have. Returns whether it did either.
fn reap_or_kill_orphans() -> bool {
    let running_programs = RUNNING_PROGRAMS.lock();
    let mut has_found_any = false;
    for child in children_of_this_thread() {
        // A program is not an orphan, and Tokio reaps it.
        if running_programs.values().any(|program| *program == child) {
            continue;
        }

        let has_ended = matches!(waitpid(Some(child), WaitOptions::NOHANG), Ok(Some(_)));
        if has_ended {
            has_found_any = true;
            continue;
        }

        let may_have_running_request = match invocation_id_of(child) {
            Some(invocation_id) => running_programs.contains_key(&invocation_id),
            // It has cleared its variables, so it may belong to any request that is running.
            None => !running_programs.is_empty(),
        };
        if !may_have_running_request {
            has_found_any |= kill_process(child, Signal::KILL).is_ok();
        }
    }
    has_found_any
}

fn invocation_id_of(process: Pid) -> Option<u64> {
    let environment = std::fs::read(format!("/proc/{}/environ", process.as_raw_nonzero())).ok()?;
    let environment = String::from_utf8_lossy(&environment);

    let mut variables = environment.split('\0').filter_map(|variable| variable.split_once('='));
    let (_name, value) = variables.find(|(name, _value)| *name == INVOCATION_ID_VARIABLE)?;
    value.parse().ok()
}
