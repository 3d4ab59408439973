//! Sums across the workers of a fit. One machine is the case in which they return what they are given.
//!
//! Every worker runs the same code on its own rows, and so reaches the same sums in the same order.
//! Each merge is exact, so the result does not depend on how the rows are divided.

use crate::error::{Error, Result};
use serde::{Serialize, de::DeserializeOwned};
use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Carries messages between the workers of one fit, in order between any two.
pub trait Transport: Sync {
    /// This worker's number, and how many there are.
    fn place(&self) -> (usize, usize);

    /// Sends a message without waiting for it to be received.
    fn send(&self, peer: usize, message: Vec<u8>) -> Result<()>;

    /// Waits for a worker's next message, and hands it to `read`.
    fn receive(&self, peer: usize, read: &mut dyn FnMut(&[u8])) -> Result<()>;
}

#[derive(Clone, Copy, Default)]
pub struct AllReduce<'a>(Option<&'a dyn Transport>);

/// A failed message unwinds with this, as far as [`catch_worker_loss`]. Otherwise every mean would be a `Result`.
struct Broken(String);

fn give_up(cause: impl ToString) -> ! {
    resume_unwind(Box::new(Broken(cause.to_string())))
}

/// Runs work that makes sums across workers, and turns the loss of one into an error.
pub fn catch_worker_loss<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        match payload.downcast::<Broken>() {
            Ok(broken) => Err(Error::WorkerLost { cause: broken.0, model: None }),
            Err(other) => resume_unwind(other),
        }
    })
}

impl<'a> AllReduce<'a> {
    pub fn new(transport: &'a dyn Transport) -> Self {
        Self(Some(transport).filter(|transport| transport.place().1 > 1))
    }

    /// Only then may sums be made from several threads at once.
    pub fn is_single_worker(self) -> bool {
        self.0.is_none()
    }

    /// Every worker's value, merged. The order of the merges must not matter.
    pub fn reduce<T: Serialize + DeserializeOwned>(
        self,
        mut value: T,
        merge: impl Fn(&mut T, T),
    ) -> T {
        let decode =
            |bytes: &[u8]| postcard::from_bytes(bytes).unwrap_or_else(|error| give_up(error));
        self.exchange(
            &mut value,
            |value| postcard::to_stdvec(value).expect("a vector has room for anything"),
            |value, bytes, is_final| {
                if is_final { *value = decode(bytes) } else { merge(value, decode(bytes)) }
            },
        );
        value
    }

    pub fn sum<T: Serialize + DeserializeOwned + Copy + std::ops::Add<Output = T>>(
        self,
        value: T,
    ) -> T {
        self.reduce(value, |sum, other| *sum = *sum + other)
    }

    /// The sums item by item.
    pub fn sums<T: Serialize + DeserializeOwned + Copy + std::ops::Add<Output = T>>(
        self,
        values: Vec<T>,
    ) -> Vec<T> {
        self.reduce(values, |sums, others| {
            sums.iter_mut().zip(others).for_each(|(sum, other)| *sum = *sum + other)
        })
    }

    /// Like [`AllReduce::sums`], for values that are to be kept as they are.
    pub fn sums_of<T: Serialize + DeserializeOwned + Copy + std::ops::Add<Output = T>>(
        self,
        values: &[T],
    ) -> Cow<'_, [T]> {
        if self.is_single_worker() { values.into() } else { self.sums(values.to_vec()).into() }
    }

    pub fn max(self, value: f64) -> f64 {
        self.reduce(value, |most, other| *most = most.max(other))
    }

    pub fn any(self, flag: bool) -> bool {
        self.reduce(flag, |any, other| *any |= other)
    }

    /// Wrapping sums of many words, as histograms need them. A run that fits half words travels so.
    pub fn add_words(self, runs: &mut [&mut [i64]]) {
        let is_narrow = |run: &[i64]| {
            run.iter().fold(0, |bits, word| bits | word.wrapping_add(1 << 31)) >> 32 == 0
        };
        let encode = |runs: &[&mut [i64]]| {
            let mut bytes = Vec::with_capacity(runs.iter().map(|run| 1 + 8 * run.len()).sum());
            for run in runs {
                if is_narrow(run) {
                    bytes.push(4);
                    bytes.extend(run.iter().flat_map(|&word| (word as i32).to_le_bytes()));
                } else {
                    bytes.push(8);
                    bytes.extend(run.iter().flat_map(|word| word.to_le_bytes()));
                }
            }
            bytes
        };
        let take_in = |runs: &mut [&mut [i64]], mut bytes: &[u8], is_final: bool| {
            for run in runs {
                let size = bytes.split_off_first().map_or(8, |&size| size.into());
                let others = bytes
                    .split_off(..size * run.len())
                    .unwrap_or_else(|| give_up("a message is cut short"));
                let add = |word: &mut i64, other: i64| {
                    *word = other.wrapping_add(if is_final { 0 } else { *word })
                };
                if size == 4 {
                    run.iter_mut()
                        .zip(others.as_chunks().0)
                        .for_each(|(word, &other)| add(word, i32::from_le_bytes(other).into()));
                } else {
                    run.iter_mut()
                        .zip(others.as_chunks().0)
                        .for_each(|(word, &other)| add(word, i64::from_le_bytes(other)));
                }
            }
        };
        self.exchange(runs, encode, take_in);
    }

    /// Recursive doubling: workers swap with partners 1, 2, 4... apart. Those beyond a power of two
    /// hand their values in first, and get the final one back.
    fn exchange<T: ?Sized>(
        self,
        value: &mut T,
        encode: impl Fn(&T) -> Vec<u8>,
        take_in: impl Fn(&mut T, &[u8], bool),
    ) {
        let Some(transport) = self.0 else { return };
        let (rank, size) = transport.place();
        let send = |peer, value: &T| {
            transport.send(peer, encode(value)).unwrap_or_else(|error| give_up(error))
        };
        let receive = |peer, value: &mut T, is_final| {
            transport
                .receive(peer, &mut |bytes| take_in(value, bytes, is_final))
                .unwrap_or_else(|error| give_up(error))
        };
        let core = 1 << size.ilog2();
        if rank >= core {
            send(rank - core, value);
            return receive(rank - core, value, true);
        }
        let guest = Some(rank + core).filter(|&guest| guest < size);
        guest.into_iter().for_each(|guest| receive(guest, value, false));
        for partner in (0..size.ilog2()).map(|bit| rank ^ (1 << bit)) {
            send(partner, value);
            receive(partner, value, false);
        }
        guest.into_iter().for_each(|guest| send(guest, value));
    }
}
