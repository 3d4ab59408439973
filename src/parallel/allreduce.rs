//! All-reduce: combining a value from every worker of a distributed fit. All get the result.
//!
//! Every worker runs the same code on its own rows, and so makes the same calls in the same order.
//! Each merge is exact, so the result does not depend on how the rows are divided. With a single
//! worker, every call returns what it was given.

#[cfg(test)]
mod tests;

use crate::error::{Error, Result};
use crate::memory;
use serde::{Serialize, de::DeserializeOwned};
use std::borrow::Cow;
use std::ops::Add;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

/// Carries messages between the workers of one fit. Those between any two workers stay in order.
pub trait Transport: Sync {
    /// This worker's rank, counted from 0, and the number of workers.
    fn place(&self) -> (usize, usize);

    /// Sends a message without waiting for it to be received.
    fn send(&self, peer: usize, message: Vec<u8>) -> Result<()>;

    /// Waits for a worker's next message, and hands it to `read`.
    fn receive(&self, peer: usize, read: &mut dyn FnMut(&[u8])) -> Result<()>;
}

/// The payload with which a failed message unwinds to [`catch_worker_loss`]. Without unwinding,
/// every sum and mean in the crate would have to return a `Result`.
struct TransportFailure(String);

fn abort_fit(cause: impl ToString) -> ! {
    resume_unwind(Box::new(TransportFailure(cause.to_string())))
}

/// Runs work that calls [`AllReduce`], and turns the loss of a worker into an error.
pub fn catch_worker_loss<R>(work: impl FnOnce() -> Result<R>) -> Result<R> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result,
        Err(payload) => match payload.downcast::<TransportFailure>() {
            Ok(failure) => Err(Error::WorkerLost { cause: failure.0, model: None }),
            Err(other_panic) => resume_unwind(other_panic),
        },
    }
}

/// What a received message holds.
#[derive(Clone, Copy, PartialEq)]
enum Received {
    /// The value of some other workers, to be merged into this worker's.
    Partial,
    /// The result for all workers, which replaces this worker's value.
    Total,
}

/// A worker's handle for all-reduce operations. The default is that of a single worker.
#[derive(Clone, Copy, Default)]
pub struct AllReduce<'a> {
    transport: Option<&'a dyn Transport>,
}

impl<'a> AllReduce<'a> {
    pub fn new(transport: &'a dyn Transport) -> Self {
        let (_, n_workers) = transport.place();
        Self { transport: (n_workers > 1).then_some(transport) }
    }

    /// Whether there are no other workers. Only then may several threads make calls at once.
    pub fn is_single_worker(self) -> bool {
        self.transport.is_none()
    }

    /// Merges every worker's value. The order and the grouping of the merges must not matter.
    pub fn reduce<T>(self, mut value: T, merge: impl Fn(&mut T, T)) -> T
    where
        T: Serialize + DeserializeOwned,
    {
        let encode = |value: &T| postcard::to_vec(value).expect("a vector has room for anything");
        self.exchange(&mut value, encode, |value, message, received| {
            let other = postcard::from_bytes(message).unwrap_or_else(|error| abort_fit(error));
            match received {
                Received::Partial => merge(value, other),
                Received::Total => *value = other,
            }
        });
        value
    }

    /// The sum of every worker's value.
    pub fn sum<T>(self, value: T) -> T
    where
        T: Serialize + DeserializeOwned + Copy + Add<Output = T>,
    {
        self.reduce(value, |sum, other| *sum = *sum + other)
    }

    /// The element-wise sums of every worker's values.
    pub fn sums<T>(self, values: Vec<T>) -> Vec<T>
    where
        T: Serialize + DeserializeOwned + Copy + Add<Output = T>,
    {
        self.reduce(values, |sums, others| {
            for (sum, other) in sums.iter_mut().zip(others) {
                *sum = *sum + other;
            }
        })
    }

    /// Like [`AllReduce::sums`] for borrowed values, which a single worker does not copy.
    pub fn sums_borrowed<T>(self, values: &[T]) -> Cow<'_, [T]>
    where
        T: Serialize + DeserializeOwned + Copy + Add<Output = T>,
    {
        if self.is_single_worker() {
            Cow::Borrowed(values)
        } else {
            Cow::Owned(self.sums(values.to_vec()))
        }
    }

    /// A list of `len` values, each of which one worker gives with its place.
    pub fn gather(self, len: usize, values: impl Iterator<Item = (usize, f64)>) -> Vec<f64> {
        // The other workers leave the place 0, so a sum of bits is exact.
        let mut bits: Vec<u64> = memory::zeroed(len);
        values.for_each(|(place, value)| bits[place] = value.to_bits());
        self.sums(bits).into_iter().map(f64::from_bits).collect()
    }

    /// The largest of every worker's value.
    pub fn max(self, value: f64) -> f64 {
        self.reduce(value, |largest, other| *largest = largest.max(other))
    }

    /// Whether any worker's flag is set.
    pub fn any(self, flag: bool) -> bool {
        self.reduce(flag, |any, other| *any |= other)
    }

    /// Replaces each word by its wrapping sum over all workers. This is the fast path for
    /// histograms.
    pub fn sum_words_in_place(self, slices: &mut [&mut [i64]]) {
        self.exchange(slices, encode_words, merge_words);
    }

    /// All-reduce by recursive doubling: each worker swaps values with the one whose rank differs
    /// in the first bit, then in the second bit, and so on.
    ///
    /// That needs a power of two of workers. Each extra worker first hands its value to one of
    /// those, and gets the total back at the end.
    fn exchange<T: ?Sized>(
        self,
        value: &mut T,
        encode: impl Fn(&T) -> Vec<u8>,
        merge: impl Fn(&mut T, &[u8], Received),
    ) {
        let Some(transport) = self.transport else { return };
        let send = |peer, value: &T| {
            transport.send(peer, encode(value)).unwrap_or_else(|error| abort_fit(error))
        };
        let receive = |peer, value: &mut T, received| {
            transport
                .receive(peer, &mut |message| merge(value, message, received))
                .unwrap_or_else(|error| abort_fit(error))
        };

        let (rank, n_workers) = transport.place();
        let n_steps = n_workers.ilog2();
        let n_swapping = 1 << n_steps;
        if rank >= n_swapping {
            send(rank - n_swapping, value);
            receive(rank - n_swapping, value, Received::Total);
            return;
        }
        let extra_worker = rank + n_swapping;
        if extra_worker < n_workers {
            receive(extra_worker, value, Received::Partial);
        }
        for step in 0..n_steps {
            let partner = rank ^ (1 << step);
            send(partner, value);
            receive(partner, value, Received::Partial);
        }
        if extra_worker < n_workers {
            send(extra_worker, value);
        }
    }
}

/// The sizes in bytes that a word can have in a message.
const NARROW_WORD: u8 = 4;
const WIDE_WORD: u8 = 8;

/// Writes each slice as its word size and then its words, which are narrow if they all fit.
fn encode_words(slices: &[&mut [i64]]) -> Vec<u8> {
    let max_len = slices.iter().map(|words| 1 + usize::from(WIDE_WORD) * words.len()).sum();
    let mut message = memory::with_capacity(max_len);
    for words in slices {
        if all_fit_i32(words) {
            message.push(NARROW_WORD);
            message.extend(words.iter().flat_map(|&word| (word as i32).to_le_bytes()));
        } else {
            message.push(WIDE_WORD);
            message.extend(words.iter().flat_map(|word| word.to_le_bytes()));
        }
    }
    message
}

fn all_fit_i32(words: &[i64]) -> bool {
    // Adding 2^31 clears the upper half of exactly those words that fit. This form vectorises.
    words.iter().fold(0, |bits, word| bits | word.wrapping_add(1 << 31)) >> 32 == 0
}

/// Merges a message from [`encode_words`] into slices of the same lengths.
fn merge_words(slices: &mut [&mut [i64]], mut message: &[u8], received: Received) {
    let merge = |word: &mut i64, other: i64| {
        let own = if received == Received::Total { 0 } else { *word };
        *word = other.wrapping_add(own);
    };
    for words in slices {
        let word_size = message.split_off_first().copied().unwrap_or(WIDE_WORD);
        let Some(bytes) = message.split_off(..usize::from(word_size) * words.len()) else {
            abort_fit("a message is cut short")
        };
        if word_size == NARROW_WORD {
            for (word, &other) in words.iter_mut().zip(bytes.as_chunks().0) {
                merge(word, i32::from_le_bytes(other).into());
            }
        } else {
            for (word, &other) in words.iter_mut().zip(bytes.as_chunks().0) {
                merge(word, i64::from_le_bytes(other));
            }
        }
    }
}
