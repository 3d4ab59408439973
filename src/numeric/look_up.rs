//! Reading a table at many indices, such as each row's leaf value.

/// Writes the table's value at each index. It is meant for the body of a `vectorized!`.
///
/// A table as small as a stump's needs no loads: the bits of an index choose among its values, and
/// that vectorises.
#[inline(always)]
pub fn look_up(table: &[f64], indices: impl Iterator<Item = usize>, values: &mut [f64]) {
    let slots = values.iter_mut().zip(indices);
    match *table {
        [first, second] => slots.for_each(|(slot, index)| *slot = choose(first, second, index & 1)),
        [first, second, third, fourth] => slots.for_each(|(slot, index)| {
            let [low, high] = [choose(first, second, index & 1), choose(third, fourth, index & 1)];
            *slot = choose(low, high, (index >> 1) & 1);
        }),
        _ => slots.for_each(|(slot, index)| *slot = table[index]),
    }
}

/// Chooses by a mask, because the compiler may turn an `if` into a branch for each item.
#[inline(always)]
fn choose(if_zero: f64, if_one: f64, bit: usize) -> f64 {
    let mask = (bit as u64).wrapping_neg();
    f64::from_bits(if_zero.to_bits() ^ ((if_zero.to_bits() ^ if_one.to_bits()) & mask))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::numeric::simd::{at_each_level, vectorized};

    #[test]
    fn tables_of_every_size_give_their_values() {
        for len in 1..=5 {
            let table = &[-0.0, 1.5, f64::INFINITY, -3e-310, 7.0][..len];
            let indices: Vec<usize> = (0..99).map(|at| (at * at / 7) % len).collect();
            at_each_level(|level| {
                let mut values = vec![f64::NAN; indices.len()];
                vectorized!(look_up(table, indices.iter().copied(), &mut values));
                for (value, &index) in values.iter().zip(&indices) {
                    assert_eq!(value.to_bits(), table[index].to_bits(), "{level}");
                }
            });
        }
    }
}
