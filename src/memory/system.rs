//! Whether the system has real memory for an allocation that it would grant.

/// Whether this many more bytes can be written without the process being killed.
///
/// Linux grants more memory than it has, and kills the process that uses it. Swap and the cache of
/// files count as free, so that no job is refused that would have fitted.
#[cfg(target_os = "linux")]
pub fn can_back(n_bytes: usize) -> bool {
    use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

    let pid = Pid::from_u32(std::process::id());
    let details = ProcessRefreshKind::nothing().without_tasks();
    let Ok(mut system) = System::new() else { return true };
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, details);

    // Without access to `/proc`, every figure is zero and nothing is known.
    let on_machine = (system.total_memory() > 0).then(|| system.available_memory());
    // A control group's own figure for its free memory counts the cache of files as used.
    let in_container = (system.process(pid).and_then(Process::cgroup_limits))
        .map(|limits| limits.total_memory.saturating_sub(limits.rss));
    let is_enough = |free: u64| n_bytes as u64 <= free + system.free_swap();
    on_machine.is_none_or(is_enough) && in_container.is_none_or(is_enough)
}

/// Windows grants only memory that it has, and macOS adds swap as it is needed.
#[cfg(not(target_os = "linux"))]
pub fn can_back(_: usize) -> bool {
    true
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::can_back;

    /// A figure of `/proc/meminfo`, in bytes.
    fn meminfo(name: &str) -> usize {
        let text = std::fs::read_to_string("/proc/meminfo").unwrap();
        let line = text.lines().find(|line| line.starts_with(name)).unwrap();
        1024 * line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()
    }

    #[test]
    fn all_that_linux_would_grant_is_more_than_it_can_back() {
        assert!(can_back(1 << 20));
        assert!(!can_back(meminfo("MemTotal") + meminfo("SwapTotal")));
    }
}
