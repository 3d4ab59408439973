//! The all-reduce against plain loops, with each worker on a thread of its own.

use super::*;
use crate::error::invalid;
use crate::numeric::exact_sum::ExactSum;
use crate::numeric::rng::{Purpose, RngKey};
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Duration;

/// Powers of two, and counts with one, two and three workers beyond one.
const WORKER_COUNTS: [usize; 7] = [1, 2, 3, 4, 6, 7, 8];
/// A deadlock fails the test after this long.
const TIMEOUT: Duration = Duration::from_secs(60);

/// One worker's channels to and from all workers. Dropping it is the loss of that worker.
#[derive(Default)]
struct ChannelTransport {
    rank: usize,
    senders: Vec<Sender<Vec<u8>>>,
    receivers: Vec<Mutex<Receiver<Vec<u8>>>>,
}

impl Transport for ChannelTransport {
    fn place(&self) -> (usize, usize) {
        (self.rank, self.senders.len())
    }

    fn send(&self, peer: usize, message: Vec<u8>) -> Result<()> {
        self.senders[peer].send(message).map_err(|_| invalid!("worker {peer} is gone"))
    }

    fn receive(&self, peer: usize, read: &mut dyn FnMut(&[u8])) -> Result<()> {
        let message = self.receivers[peer].lock().unwrap().recv_timeout(TIMEOUT);
        assert_ne!(message, Err(mpsc::RecvTimeoutError::Timeout), "the workers are deadlocked");
        read(&message.map_err(|_| invalid!("worker {peer} is gone"))?);
        Ok(())
    }
}

/// Runs `work` on every worker, passing it the worker's rank, and returns the results by rank.
fn run_workers<R: Send>(
    n_workers: usize,
    work: impl Fn(usize, AllReduce) -> R + Sync,
) -> Vec<Result<R>> {
    let mut transports: Vec<_> =
        (0..n_workers).map(|rank| ChannelTransport { rank, ..Default::default() }).collect();
    for from in 0..n_workers {
        for to in 0..n_workers {
            let (sender, receiver) = mpsc::channel();
            transports[from].senders.push(sender);
            transports[to].receivers.push(Mutex::new(receiver));
        }
    }
    let run = |transport: ChannelTransport| {
        catch_worker_loss(|| Ok(work(transport.rank, AllReduce::new(&transport))))
    };
    thread::scope(|scope| {
        let spawn = |transport| scope.spawn(move || run(transport));
        let workers: Vec<_> = transports.into_iter().map(spawn).collect();
        workers.into_iter().map(|worker| worker.join().unwrap()).collect()
    })
}

/// Runs `check` on every worker of clusters of every size. It is passed the rank and the size.
fn on_every_cluster(check: impl Fn(usize, usize, AllReduce) + Sync) {
    for n_workers in WORKER_COUNTS {
        for result in run_workers(n_workers, |rank, allreduce| check(rank, n_workers, allreduce)) {
            result.unwrap();
        }
    }
}

#[test]
fn every_worker_gets_the_sums_of_all() {
    on_every_cluster(|rank, n_workers, allreduce| {
        assert_eq!(allreduce.is_single_worker(), n_workers == 1);
        // Each worker has a decimal digit of its own, which shows that it counts exactly once.
        let digit = |rank: usize| 10u64.pow(rank as u32);
        let total: u64 = (0..n_workers).map(digit).sum();
        assert_eq!(allreduce.sum(digit(rank)), total);
        assert_eq!(allreduce.sums(vec![digit(rank), 1]), [total, n_workers as u64]);
        assert_eq!(*allreduce.sums_borrowed(&[0, digit(rank)]), [0, total]);
    });
}

#[test]
fn max_and_any_hear_from_each_worker() {
    on_every_cluster(|rank, n_workers, allreduce| {
        assert!(!allreduce.any(false));
        for chosen in 0..n_workers {
            assert!(allreduce.any(rank == chosen));
            assert_eq!(allreduce.max(if rank == chosen { -1.0 } else { -2.0 }), -1.0);
        }
    });
}

#[test]
fn a_union_gathers_values_of_any_length() {
    on_every_cluster(|rank, n_workers, allreduce| {
        let entry = |rank: usize| (rank, "x".repeat(100 * rank));
        let gathered = allreduce.reduce(BTreeMap::from([entry(rank)]), BTreeMap::extend);
        assert_eq!(gathered, (0..n_workers).map(entry).collect());
    });
}

#[test]
fn float_sums_do_not_depend_on_the_number_of_workers() {
    let key = RngKey::new(0, Purpose::Rows);
    let terms: Vec<f64> = (0..1000).map(|row| (80.0 * key.at(row).uniform()).exp()).collect();
    let expected = ExactSum::of(&terms).value();
    on_every_cluster(|rank, n_workers, allreduce| {
        let own: Vec<f64> = terms.iter().copied().skip(rank).step_by(n_workers).collect();
        assert_eq!(allreduce.sum(ExactSum::of(&own)).value(), expected);
    });
}

#[test]
fn words_of_any_size_match_a_wrapping_sum() {
    let slices_of = |rank: usize| -> Vec<Vec<i64>> {
        let key = RngKey::new(rank as u64, Purpose::Rows);
        let random = |bits: u32| {
            (0..50).map(|index| key.at(index).below(usize::MAX) as i64 >> (64 - bits)).collect()
        };
        // Words of 32 bits start narrow, and their partial sums do not stay so.
        let mut slices = vec![random(8), random(32), Vec::new(), random(64)];
        let narrowest = i64::from(i32::MIN);
        let edges = [narrowest - 1, narrowest, -narrowest - 1, -narrowest, i64::MAX];
        slices.extend(edges.map(|word| vec![word]));
        slices
    };
    on_every_cluster(|rank, n_workers, allreduce| {
        let mut expected = slices_of(0).concat();
        for other in 1..n_workers {
            for (sum, word) in expected.iter_mut().zip(slices_of(other).concat()) {
                *sum = sum.wrapping_add(word);
            }
        }
        let mut slices = slices_of(rank);
        allreduce
            .sum_words_in_place(&mut slices.iter_mut().map(Vec::as_mut_slice).collect::<Vec<_>>());
        assert_eq!(slices.concat(), expected);
    });
}

#[test]
fn small_words_travel_at_half_the_size() {
    assert_eq!(encode_words(&[&mut [i32::MIN.into(), i32::MAX.into()]]).len(), 1 + 2 * 4);
    assert_eq!(encode_words(&[&mut [0, 1 << 31]]).len(), 1 + 2 * 8);
}

#[test]
fn a_lost_worker_is_an_error_on_all_others() {
    for n_workers in [2, 3, 4, 7] {
        for lost in 0..n_workers {
            let results = run_workers(n_workers, |rank, allreduce| {
                if rank != lost {
                    allreduce.sum(1);
                }
            });
            for (rank, result) in results.iter().enumerate().filter(|&(rank, _)| rank != lost) {
                let is_reported = matches!(result, Err(Error::WorkerLost { .. }));
                assert!(is_reported, "worker {rank} of {n_workers} missed the loss of {lost}");
            }
        }
    }
}

#[test]
fn a_short_message_is_an_error() {
    let results = run_workers(2, |rank, allreduce| {
        allreduce.sum_words_in_place(&mut [&mut vec![0; 1 + rank]]);
    });
    assert!(matches!(results[1], Err(Error::WorkerLost { .. })));
}

#[test]
fn other_errors_and_panics_pass_through() {
    let error = catch_worker_loss::<()>(|| Err(invalid!("bad input")));
    assert!(matches!(error, Err(Error::Invalid(_))));
    let panic = catch_unwind(|| catch_worker_loss::<()>(|| resume_unwind(Box::new(7))));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&7));
}
