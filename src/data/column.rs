//! One column of numbers, read in place whatever its type, stride or alignment.

use crate::numeric::simd::prefetch;
use std::ops::Range;

/// A shorter range is read item by item, which has less to set up.
const MIN_STRIDED_READ: usize = 8;
const CACHE_LINE: isize = 64;

/// A primitive number that a column can hold.
pub trait Number: bytemuck::Pod {
    /// This type's tag.
    const ELEMENT: Element;
}

macro_rules! elements {
    ($($name:ident $type:ty),+) => {
        /// The type of a column's items, in the machine's byte order.
        #[derive(Clone, Copy, Debug, PartialEq)]
        #[allow(missing_docs)]
        pub enum Element { $($name),+ }

        $(impl Number for $type { const ELEMENT: Element = Element::$name; })+

        impl Strided<'_> {
            /// Reads consecutive rows as floats.
            fn read_range(&self, rows: Range<usize>, out: &mut [f64]) {
                let Self { bytes, first, stride, .. } = *self;
                if stride <= 0 || out.len() < MIN_STRIDED_READ {
                    return self.gather(rows, out);
                }
                let (out, last) = out.split_at_mut(out.len() - 1);
                // Every item but the last has a whole stride after it, so these need no checks of their own.
                let items = bytes[first + rows.start * stride as usize..].chunks_exact(stride as usize);
                match self.element {$(
                    // A stride that the compiler knows lets it convert many items at once.
                    Element::$name if stride as usize == size_of::<$type>() => {
                        let (items, _) = bytes[first + rows.start * size_of::<$type>()..].as_chunks();
                        for (item, value) in items.iter().zip(out.iter_mut()) {
                            *value = <$type>::from_ne_bytes(*item) as f64;
                        }
                    }
                    Element::$name if stride as usize > size_of::<$type>() => for (item, value) in items.zip(out.iter_mut()) {
                        *value = bytemuck::pod_read_unaligned::<$type>(&item[..size_of::<$type>()]) as f64;
                    },)+
                    _ => self.gather(rows.clone(), out),
                }
                last[0] = self.get(rows.start + out.len());
            }

            /// Reads any rows as floats. Every read is checked and may be unaligned, because the
            /// layout comes from the caller.
            #[inline]
            fn gather(&self, rows: impl Iterator<Item = usize>, out: &mut [f64]) {
                let Self { bytes, first, stride, .. } = *self;
                match self.element {$(
                    Element::$name => for (row, value) in rows.zip(out) {
                        let at = first.wrapping_add_signed(stride.wrapping_mul(row as isize));
                        *value = bytemuck::pod_read_unaligned::<$type>(&bytes[at..][..size_of::<$type>()]) as f64;
                    }
                )+}
            }
        }
    };
}
elements!(F32 f32, F64 f64, I8 i8, I16 i16, I32 i32, I64 i64, U8 u8, U16 u16, U32 u32, U64 u64);

/// Items at equal distances in a block of memory.
#[derive(Clone, Copy)]
pub struct Strided<'a> {
    /// The memory that holds every item.
    pub bytes: &'a [u8],
    /// The items' type.
    pub element: Element,
    /// Where the first item starts in `bytes`.
    pub first: usize,
    /// The bytes from one item to the next. It may be zero or negative.
    pub stride: isize,
    /// The number of items.
    pub len: usize,
}

impl<'a, T: Number> From<&'a [T]> for Strided<'a> {
    fn from(items: &'a [T]) -> Self {
        let bytes = bytemuck::cast_slice(items);
        let stride = size_of::<T>() as isize;
        Self { bytes, element: T::ELEMENT, first: 0, stride, len: items.len() }
    }
}

impl Strided<'_> {
    /// `len` items with the same stride, which start this many bytes further on.
    pub(super) fn shifted(self, bytes: isize, len: usize) -> Self {
        Self { first: self.first.wrapping_add_signed(bytes), len, ..self }
    }

    pub(crate) fn get(&self, row: usize) -> f64 {
        let mut value = [0.0];
        self.gather(std::iter::once(row), &mut value);
        value[0]
    }

    /// An item with all its digits, if the items are integers of 64 bits.
    fn integer(&self, row: usize) -> Option<i128> {
        let at = self.first.wrapping_add_signed(self.stride.wrapping_mul(row as isize));
        let bytes = || &self.bytes[at..][..size_of::<u64>()];
        match self.element {
            Element::I64 => Some(bytemuck::pod_read_unaligned::<i64>(bytes()).into()),
            Element::U64 => Some(bytemuck::pod_read_unaligned::<u64>(bytes()).into()),
            _ => None,
        }
    }
}

/// The index array of a sparse matrix, in either of SciPy's widths.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub enum Indices<'a> {
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

impl Indices<'_> {
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Narrow(items) => items.len(),
            Self::Wide(items) => items.len(),
        }
    }

    pub(crate) fn get(self, at: usize) -> usize {
        match self {
            Self::Narrow(items) => items[at] as usize,
            Self::Wide(items) => items[at] as usize,
        }
    }

    pub(super) fn slice(self, range: Range<usize>) -> Self {
        match self {
            Self::Narrow(items) => Self::Narrow(&items[range]),
            Self::Wide(items) => Self::Wide(&items[range]),
        }
    }

    /// The number of indices below a bound. They must ascend.
    fn count_below(self, bound: usize) -> usize {
        match self {
            Self::Narrow(items) => items.partition_point(|&item| (item as usize) < bound),
            Self::Wide(items) => items.partition_point(|&item| (item as usize) < bound),
        }
    }

    /// Calls `found` with the positions here and in `wanted` of each index that both have.
    /// The indices here must ascend.
    fn for_each_match(self, wanted: &[u32], mut found: impl FnMut(usize, usize)) {
        let (Some(&first), Some(&last)) = (wanted.first(), wanted.last()) else { return };
        let ascends = first < last;
        let between = self.count_below(first.min(last) as usize)
            ..self.count_below(first.max(last) as usize + 1);
        // The rows of a tree's node ascend or descend, and a sparse column stores few of them. It is
        // then quicker to look those few up.
        let is_ordered = || wanted.is_sorted_by(|a, b| if ascends { a < b } else { a > b });
        if between.len() < wanted.len() && is_ordered() {
            for at in between {
                let index = self.get(at) as u32;
                let order =
                    |other: &u32| if ascends { other.cmp(&index) } else { index.cmp(other) };
                if let Ok(position) = wanted.binary_search_by(order) {
                    found(at, position);
                }
            }
            return;
        }
        for (position, &index) in wanted.iter().enumerate() {
            let at = self.count_below(index as usize);
            if at < self.len() && self.get(at) == index as usize {
                found(at, position);
            }
        }
    }
}

/// Which rows of a table to read.
#[derive(Clone)]
pub enum RowSelection<'a> {
    Range(Range<usize>),
    Listed(&'a [u32]),
}

impl RowSelection<'_> {
    pub(super) fn len(&self) -> usize {
        match self {
            Self::Range(rows) => rows.len(),
            Self::Listed(rows) => rows.len(),
        }
    }

    /// The selected rows at these positions in the selection.
    pub(super) fn part(&self, part: Range<usize>) -> Self {
        match self {
            Self::Range(rows) => Self::Range(rows.start + part.start..rows.start + part.end),
            Self::Listed(rows) => Self::Listed(&rows[part]),
        }
    }
}

/// A column's values.
#[derive(Clone, Copy)]
pub enum Values<'a> {
    Dense(Strided<'a>),
    /// The rows ascend, and all other rows hold `fill`.
    Sparse {
        rows: Indices<'a>,
        values: Strided<'a>,
        fill: f64,
    },
}

impl<'a, T: Number> From<&'a [T]> for Values<'a> {
    fn from(items: &'a [T]) -> Self {
        Self::Dense(items.into())
    }
}

impl Values<'_> {
    /// Starts to fetch some rows from memory, if each lies in a cache line of its own.
    pub fn prefetch(&self, rows: RowSelection) {
        let Self::Dense(Strided { bytes, first, stride: stride @ CACHE_LINE.., .. }) = *self else {
            return;
        };
        let fetch = |row: usize| prefetch(bytes, first + row * stride as usize);
        match rows {
            RowSelection::Range(rows) => rows.for_each(fetch),
            RowSelection::Listed(rows) => rows.iter().for_each(|&row| fetch(row as usize)),
        }
    }

    /// One row as a float.
    pub(super) fn get(&self, row: usize) -> f64 {
        let mut value = [0.0];
        self.read(RowSelection::Range(row..row + 1), &mut value);
        value[0]
    }

    /// One row with all its digits, if the column holds integers that a float may round.
    pub(super) fn integer(&self, row: usize) -> Option<i128> {
        if let Self::Dense(values) = self { values.integer(row) } else { None }
    }

    /// Reads some rows as floats.
    pub fn read(&self, wanted: RowSelection, out: &mut [f64]) {
        match (*self, wanted) {
            (Self::Dense(values), RowSelection::Range(wanted)) => values.read_range(wanted, out),
            (Self::Dense(values), RowSelection::Listed(wanted)) => {
                values.gather(wanted.iter().map(|&row| row as usize), out)
            }
            (Self::Sparse { rows, values, fill }, RowSelection::Range(wanted)) => {
                out.fill(fill);
                for at in rows.count_below(wanted.start)..rows.count_below(wanted.end) {
                    out[rows.get(at) - wanted.start] = values.get(at);
                }
            }
            (Self::Sparse { rows, values, fill }, RowSelection::Listed(wanted)) => {
                out.fill(fill);
                rows.for_each_match(wanted, |at, position| out[position] = values.get(at));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::rng::{Purpose, RngKey};

    #[test]
    fn listed_rows_of_a_sparse_column_read_as_those_of_a_dense_one() {
        for case in 0..200 {
            let key = RngKey::new(0, Purpose::Holdout).at(case);
            let draw = |list: usize| {
                let share = key.at(list).uniform();
                (0..100).filter(move |&row| key.at(list).at(row as usize).uniform() < share)
            };
            let stored: Vec<u32> = draw(0).collect();
            let values: Vec<f64> = stored.iter().map(|&row| f64::from(row)).collect();
            let rows = Indices::Narrow(&stored);
            let column = Values::Sparse { rows, values: values[..].into(), fill: -1.0 };

            let mut wanted: Vec<u32> = draw(1).collect();
            match case % 4 {
                1 => wanted.reverse(),
                2 => wanted.sort_by_key(|&row| key.at(2).at(row as usize).below(100)),
                3 => wanted = wanted.iter().flat_map(|&row| [row; 2]).collect(),
                _ => {}
            }
            let mut read = vec![0.0; wanted.len()];
            column.read(RowSelection::Listed(&wanted), &mut read);
            let dense = |row: &u32| if stored.contains(row) { f64::from(*row) } else { -1.0 };
            assert_eq!(read, Vec::from_iter(wanted.iter().map(dense)));
        }
    }
}
