//! The thread helpers against plain loops, on pools of several sizes.

use super::interrupt::POLL_INTERVAL;
use super::recorder::{Event, record};
use super::sort::MAX_ITEMS_AT_ONCE;
use super::*;
use crate::error::{Result, ensure, invalid};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

const POOL_SIZES: [usize; 3] = [1, 2, 5];

fn always_interrupt() -> Result<()> {
    Err(invalid!("Ctrl-C"))
}

fn on_pool<R: Send>(size: usize, job: impl FnOnce() -> R + Send) -> R {
    run_on_own_pool(size, |()| Ok(()), |_| Ok(job())).unwrap()
}

/// Runs `check` inside a pool of each size, and passes it the size.
fn on_every_pool(check: impl Fn(usize) + Sync) {
    for size in POOL_SIZES {
        on_pool(size, || check(size));
    }
}

#[test]
fn map_runs_each_task_once_and_keeps_the_order() {
    on_every_pool(|_| {
        for len in [0, 1, 2, 7, 80, 1001] {
            let n_calls = AtomicUsize::new(0);
            let square = |item: usize| {
                n_calls.fetch_add(1, Ordering::Relaxed);
                item * item
            };
            let expected: Vec<usize> = (0..len).map(|item| item * item).collect();
            assert_eq!(map(0..len, square), expected);
            assert_eq!(n_calls.into_inner(), len);
        }
    });
}

#[test]
fn map_uses_every_thread_of_the_pool() {
    on_every_pool(|size| {
        assert_eq!(n_threads(), size);
        // This returns only if all the tasks run at the same time.
        let barrier = Barrier::new(size);
        map(0..size, |_| barrier.wait().is_leader());
    });
}

#[test]
fn a_thread_starts_with_its_own_share_unless_tasks_can_fail() {
    on_every_pool(|size| {
        let barrier = Barrier::new(size);
        let thread_of = |_| {
            barrier.wait();
            rayon::current_thread_index().unwrap()
        };
        assert!(map(0..3 * size, thread_of).into_iter().eq((0..3 * size).map(|item| item / 3)));
        let n_started = AtomicUsize::new(0);
        let turn_of = |_| {
            let turn = n_started.fetch_add(1, Ordering::Relaxed) / size;
            barrier.wait();
            Ok(turn)
        };
        let turns = try_map(0..3 * size, turn_of).unwrap();
        assert!(turns.into_iter().eq((0..3 * size).map(|item| item / size)));
    });
}

#[test]
fn work_can_be_divided_for_more_or_fewer_threads_than_the_pool_has() {
    on_every_pool(|_| {
        for n in [2, 64] {
            assert_eq!(with_n_threads(n, || map(0..200, |_| n_threads())), [n; 200]);
        }
    });
}

#[test]
fn no_more_threads_start_than_there_are_cores_or_work_for() {
    let n_cores = thread::available_parallelism().unwrap().get();
    assert_eq!(ThreadPlan::new(usize::MAX, usize::MAX).pool_size, n_cores);
    assert_eq!(ThreadPlan::new(64, 1), ThreadPlan { pool_size: 1, n_threads: 1 });
    assert_eq!(ThreadPlan::new(3, 2), ThreadPlan { pool_size: n_cores.min(2), n_threads: 3 });
}

#[test]
fn nested_maps_wake_the_threads_that_the_outer_one_left_asleep() {
    on_pool(6, || {
        let barrier = Barrier::new(6);
        thread::sleep(Duration::from_millis(20));
        map(0..2, |_| map(0..3, |_| barrier.wait().is_leader()));
    });
}

#[test]
fn maps_can_be_nested() {
    let expected: Vec<Vec<usize>> = (0..20).map(|len| (0..len).collect()).collect();
    on_every_pool(|_| assert_eq!(map(0..20, |len| map(0..len, |item| item)), expected));
}

#[test]
fn serial_work_stays_on_its_thread() {
    let thread_of = |_: usize| thread::current().id();
    assert_eq!(map(0..50, thread_of), [thread::current().id(); 50]);
    on_every_pool(|size| {
        let expected = [thread::current().id(); 50];
        assert_eq!(map_if(false, 0..50, thread_of), expected);
        assert_eq!(with_n_threads(1, || map(0..50, thread_of)), expected);
        assert_eq!(with_n_threads(1, n_threads), 1);
        assert_eq!(n_threads(), size);
    });
}

#[test]
fn a_panic_in_a_serial_task_leaves_the_pool_its_size() {
    on_every_pool(|size| {
        assert!(catch_unwind(|| with_n_threads(1, || resume_unwind(Box::new(())))).is_err());
        assert_eq!(n_threads(), size);
    });
}

#[test]
fn try_map_returns_all_results_or_the_error() {
    on_every_pool(|_| {
        let n_calls = AtomicUsize::new(0);
        let task = |item: usize| {
            n_calls.fetch_add(1, Ordering::Relaxed);
            ensure!(item != 100, "item {item} failed");
            Ok(item)
        };
        assert!(try_map_if(false, 0..200, task).is_err());
        assert_eq!(n_calls.load(Ordering::Relaxed), 101, "no task starts after a failure");
        assert_eq!(try_map(0..100, task).unwrap(), Vec::from_iter(0..100));
        assert_eq!(try_map(0..200, task).unwrap_err().to_string(), "item 100 failed");
    });
}

#[test]
fn a_panic_in_a_task_reaches_the_caller() {
    for size in POOL_SIZES {
        let task = |item| if item == 30 { resume_unwind(Box::new(item)) } else { item };
        let panic = catch_unwind(|| on_pool(size, || map(0..50, task)));
        assert_eq!(panic.unwrap_err().downcast_ref(), Some(&30));
    }
}

#[test]
fn row_chunks_match_the_chunks_of_a_slice() {
    for rows in [0..0, 0..8, 3..4, 3..20] {
        let found: Vec<Vec<usize>> = row_chunks(rows.clone(), 4).map(Vec::from_iter).collect();
        assert_eq!(found, Vec::from_iter(rows).chunks(4).collect::<Vec<_>>());
    }
}

#[test]
fn row_blocks_cover_each_row_once() {
    on_every_pool(|size| {
        for n_rows in [0, 1, 2047, 2048, 5121, 20_000] {
            let mut written = vec![0; n_rows];
            let unwanted: &mut [u8] = &mut [];
            let outputs = (&mut written[..], unwanted);
            let blocks = map_row_blocks(n_rows, outputs, |rows, (written, unwanted)| {
                assert!(unwanted.is_empty());
                written.copy_from_slice(&Vec::from_iter(rows.clone()));
                rows
            });
            assert_eq!(written, Vec::from_iter(0..n_rows));
            assert!(blocks.iter().cloned().flatten().eq(0..n_rows));
            assert!(blocks.iter().all(|rows| rows.len() <= row_block_len(n_rows)));
            assert!(blocks.len() <= size);
        }
        assert_eq!(map_row_blocks(20_000, (), |_, ()| ()).len(), size);
    });
}

#[test]
fn requests_are_answered_on_the_calling_thread() {
    let caller = thread::current().id();
    let answer = |request: usize| {
        assert_eq!(thread::current().id(), caller);
        ensure!(request < 20, "too large");
        Ok(2 * request)
    };
    for size in POOL_SIZES {
        let doubles = run_on_own_pool(size, answer, |ask| try_map(0..20, ask));
        assert_eq!(doubles.unwrap(), Vec::from_iter((0..40).step_by(2)));
        let error = run_on_own_pool(size, answer, |ask| ask(20));
        assert_eq!(error.unwrap_err().to_string(), "too large");
    }
}

#[test]
fn a_panic_in_an_answer_releases_the_pool() {
    for size in POOL_SIZES {
        let answer = |()| -> Result<()> { resume_unwind(Box::new(7)) };
        let run = || run_on_own_pool(size, answer, |ask| ask(()));
        assert_eq!(catch_unwind(AssertUnwindSafe(run)).unwrap_err().downcast_ref(), Some(&7));
    }
}

fn work_until_interrupted() {
    loop {
        check_interrupt();
        thread::sleep(POLL_INTERVAL / 10);
    }
}

#[test]
fn an_interrupt_stops_every_thread_with_the_polls_own_error() {
    let caller = thread::current().id();
    let poll = || {
        assert_eq!(thread::current().id(), caller);
        always_interrupt()
    };
    for size in POOL_SIZES {
        let job = || map(0..size, |_| work_until_interrupted());
        let on_own =
            interruptible(Some(&poll), || run_on_own_pool(size, |()| Ok(()), |_| Ok(job())));
        let on_shared = interruptible(Some(&poll), || run_on_shared_pool(size, job));
        assert_eq!(on_own.unwrap_err().to_string(), "Ctrl-C");
        assert_eq!(on_shared.unwrap_err().to_string(), "Ctrl-C");
    }
}

#[test]
fn a_map_stops_between_its_tasks() {
    let n_calls = AtomicUsize::new(0);
    let task = |_| {
        n_calls.fetch_add(1, Ordering::Relaxed);
        thread::sleep(POLL_INTERVAL);
    };
    assert!(interruptible(Some(&always_interrupt), || Ok(map(0..10, task))).is_err());
    assert!(n_calls.into_inner() <= 1);
}

#[test]
fn nothing_unwinds_through_the_callers_own_code() {
    let mut has_finished = false;
    let result = interruptible(Some(&always_interrupt), || {
        thread::sleep(POLL_INTERVAL);
        uninterrupted(check_interrupt);
        has_finished = true;
        check_interrupt();
        Ok(())
    });
    assert!(has_finished && result.is_err());
}

#[test]
fn a_panic_is_not_taken_for_an_interrupt() {
    let run = || interruptible::<()>(Some(&always_interrupt), || resume_unwind(Box::new(7)));
    assert_eq!(catch_unwind(run).unwrap_err().downcast_ref(), Some(&7));
}

#[test]
fn sleeping_threads_wake_for_a_map() {
    on_every_pool(|size| {
        let barrier = Barrier::new(size);
        for pause in 0..10 {
            thread::sleep(Duration::from_millis(pause));
            map(0..size, |_| barrier.wait().is_leader());
        }
    });
}

#[test]
fn the_shared_pool_has_its_threads_however_many_callers_come_at_once() {
    let call = || {
        for size in POOL_SIZES {
            let found = run_on_shared_pool(size, || (n_threads(), map(0..9, |item| item)));
            assert_eq!(found.unwrap(), (size, Vec::from_iter(0..9)));
        }
    };
    thread::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(call))));
}

#[test]
fn a_recording_nests_as_the_maps_do() {
    let events = record(|| {
        assert_eq!(ThreadPlan::new(64, 64), ThreadPlan { pool_size: 1, n_threads: 64 });
        let nested = with_n_threads(8, || map(1..3, |len| map(0..len, |_| n_threads())));
        assert_eq!(nested, [vec![8], vec![8, 8]]);
    });
    let symbol = |(event, _)| match event {
        Event::Fork { location, n_threads, .. } => {
            assert_eq!((location.file(), n_threads), (file!(), 8));
            '('
        }
        Event::NextTask => ',',
        Event::Join => ')',
    };
    assert_eq!(String::from_iter(events.into_iter().map(symbol)), "((),(,)))");
    assert!(!recorder::is_recording());
}

#[test]
fn a_sort_in_parts_equals_a_sort_at_once() {
    for len in [0, 100, MAX_ITEMS_AT_ONCE + 1] {
        let mut items: Vec<usize> = (0..len).map(|item| item * item % 1009).collect();
        let mut expected = items.clone();
        expected.sort_unstable();
        sort_unstable_by_key(&mut items, |&item| item);
        assert!(items == expected);
    }
}

#[test]
fn sorted_runs_join_up_to_one_sorted_list() {
    on_every_pool(|_| {
        for (n_rows, n_keys) in [(0, 1), (100, 7), (6000, 1), (6000, 3), (6000, 1009)] {
            let key = |row: usize| u64::MAX / n_keys * ((row * row) as u64 % (n_keys + 1));
            let runs = sorted_runs(n_rows, key, |row| row as u64 % 5);
            let mut expected = Vec::from_iter((0..n_rows).map(|row| (key(row), row as u64 % 5)));
            expected.sort_unstable();
            assert!(runs.concat() == expected);
            let runs = runs.iter().filter(|run| !run.is_empty());
            assert!(runs.is_sorted_by(|a, b| a[a.len() - 1].0 < b[0].0));
        }
    });
}

#[test]
fn n_jobs_counts_as_in_scikit_learn() {
    let resolve = |n_jobs| resolve_n_jobs(Some(n_jobs)).unwrap();
    let all = resolve_n_jobs(None).unwrap();
    assert_eq!(resolve(3), 3);
    assert_eq!(resolve(-1), all);
    assert_eq!(resolve(-2), (all - 1).max(1));
    assert_eq!(resolve(i64::MIN), 1);
    assert!(resolve_n_jobs(Some(0)).is_err());
}
