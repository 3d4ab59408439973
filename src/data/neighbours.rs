//! Neighbouring columns of a matrix that is stored row by row, which SIMD reads together.

use super::{Element, RowSelection, Strided, Values};
use crate::numeric::simd::vectorized;
use bytemuck::{Pod, pod_read_unaligned};
use fearless_simd::{f32x4, f64x2, prelude::*};

const WIDTH: usize = 4;

/// Columns of floats whose items lie side by side in each row.
pub struct Neighbours<'a>([Strided<'a>; WIDTH]);

impl<'a> Neighbours<'a> {
    /// The number of columns.
    pub const WIDTH: usize = WIDTH;

    /// `None` unless all the columns are given, and are neighbours in this order.
    pub fn new(columns: [Option<Strided<'a>>; WIDTH]) -> Option<Self> {
        let [Some(first), Some(second), Some(third), Some(fourth)] = columns else { return None };
        let item_size = match first.element {
            Element::F32 => size_of::<f32>(),
            Element::F64 => size_of::<f64>(),
            _ => return None,
        };
        let columns = [first, second, third, fourth];
        let is_in_place = |(at, column): (usize, &Strided)| {
            std::ptr::eq(column.bytes, first.bytes)
                && (column.element, column.stride) == (first.element, first.stride)
                && column.first == first.first + at * item_size
        };
        columns.iter().enumerate().all(is_in_place).then_some(Self(columns))
    }

    /// Reads some rows of each column as floats.
    pub fn read(&self, rows: RowSelection, mut out: [&mut [f64]; WIDTH]) {
        let n_read = out[0].len() / WIDTH * WIDTH;
        let rest = match rows {
            RowSelection::Range(rows) => {
                vectorized!(simd => self.read_squares(simd, |at| rows.start + at, &mut out));
                RowSelection::Range(rows.start + n_read..rows.end)
            }
            RowSelection::Listed(rows) => {
                vectorized!(simd => self.read_squares(simd, |at| rows[at] as usize, &mut out));
                RowSelection::Listed(&rows[n_read..])
            }
        };
        for (&column, out) in self.0.iter().zip(out).filter(|(_, out)| out.len() > n_read) {
            Values::Dense(column).read(rest.clone(), &mut out[n_read..]);
        }
    }

    /// Transposes as many rows at a time as there are columns, and leaves out the last few.
    #[inline(always)]
    fn read_squares<S: Simd>(
        &self,
        simd: S,
        row_at: impl Fn(usize) -> usize,
        out: &mut [&mut [f64]; WIDTH],
    ) {
        let Strided { bytes, element, first, stride, .. } = self.0[0];
        let start = |at: usize| first.wrapping_add_signed(stride.wrapping_mul(row_at(at) as isize));
        let [a, b, c, d] = out.each_mut().map(|out| out.as_chunks_mut::<WIDTH>().0);
        let squares = a.iter_mut().zip(b).zip(c).zip(d).enumerate();
        if element == Element::F32 {
            for (square, (((a, b), c), d)) in squares {
                let starts = [0, 1, 2, 3].map(|at| start(square * WIDTH + at));
                [*a, *b, *c, *d] = transpose_f32(simd, read_rows(bytes, starts));
            }
        } else {
            for (square, (((a, b), c), d)) in squares {
                let starts = [0, 1, 2, 3].map(|at| start(square * WIDTH + at));
                [*a, *b, *c, *d] = transpose_f64(simd, read_rows(bytes, starts));
            }
        }
    }
}

type Square<T> = [[T; WIDTH]; WIDTH];

/// The rows that start at these bytes.
#[inline(always)]
fn read_rows<T: Pod>(bytes: &[u8], starts: [usize; WIDTH]) -> Square<T> {
    let row = |start: usize| pod_read_unaligned(&bytes[start..start + size_of::<[T; WIDTH]>()]);
    [row(starts[0]), row(starts[1]), row(starts[2]), row(starts[3])]
}

#[inline(always)]
fn transpose_f32<S: Simd>(simd: S, rows: Square<f32>) -> Square<f64> {
    let even = f32x4::from_slice(simd, &rows[0]).interleave(f32x4::from_slice(simd, &rows[2]));
    let odd = f32x4::from_slice(simd, &rows[1]).interleave(f32x4::from_slice(simd, &rows[3]));
    let (first, second) = even.0.interleave(odd.0);
    let (third, fourth) = even.1.interleave(odd.1);
    let mut columns = Square::default();
    for (out, column) in columns.iter_mut().zip([first, second, third, fourth]) {
        // Widening takes twice as many items, so it gets a copy that is cut off again.
        *out = column.combine(column).widen().0.to_array();
    }
    columns
}

#[inline(always)]
fn transpose_f64<S: Simd>(simd: S, rows: Square<f64>) -> Square<f64> {
    let mut columns = Square::default();
    for left in [0, 2] {
        let pair = |row: usize| f64x2::from_slice(simd, &rows[row][left..][..2]);
        let top = pair(0).interleave(pair(1));
        let bottom = pair(2).interleave(pair(3));
        columns[left] = top.0.combine(bottom.0).to_array();
        columns[left + 1] = top.1.combine(bottom.1).to_array();
    }
    columns
}
