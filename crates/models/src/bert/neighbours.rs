//! Finding the embeddings that are most like others.

use crate::ops::cpu::{
    gemm::{Operand, Target, multiply},
    row::dot,
};

/// Queries that are compared at once.
const BLOCK: usize = 96;

/// Embeddings to search by cosine similarity, on the host.
#[derive(Clone, Debug)]
pub struct Neighbours {
    dimension: usize,
    /// Each of length one, or zero.
    rows: Vec<f32>,
}

impl Neighbours {
    /// An empty set with room for `capacity` embeddings of `dimension`.
    pub fn new(dimension: usize, capacity: usize) -> Self {
        Self { dimension, rows: Vec::with_capacity(dimension * capacity) }
    }

    /// The bytes that such a set and a search in it take.
    pub fn bytes(dimension: usize, capacity: usize) -> u64 {
        (((capacity + BLOCK) * dimension + BLOCK * capacity) * size_of::<f32>()) as u64
    }

    /// The cosine of the angle between two embeddings; 0 if one is zero.
    pub fn cosine(a: &[f32], b: &[f32]) -> f32 {
        dot(a, b) / (norm(a) * norm(b))
    }

    /// Adds one embedding.
    pub fn push(&mut self, embedding: &[f32]) {
        assert_eq!(embedding.len(), self.dimension);
        self.rows.extend(unit(embedding));
    }

    /// The embeddings so far, end to end and scaled to length one.
    pub fn rows(&self) -> &[f32] {
        &self.rows
    }

    /// Shows `each` the number of each of `queries`, which lie end to end, and its similarity to every embedding.
    pub fn compare(&self, queries: &[f32], mut each: impl FnMut(usize, &[f32])) {
        let (dimension, count) = (self.dimension, self.rows.len() / self.dimension);
        let mut similarities = Vec::new();
        for (block, queries) in queries.chunks(BLOCK * dimension).enumerate().filter(|_| count > 0) {
            let (height, queries): (_, Vec<f32>) =
                (queries.len() / dimension, queries.chunks(dimension).flat_map(unit).collect());
            similarities.resize(height * count, 0.0);
            let (queries, known) =
                (Operand::matrix(&queries, [height, dimension]), Operand::matrix(&self.rows, [count, dimension]));
            multiply(queries, known.t(), Target::rows(&mut similarities, count), None);
            similarities
                .chunks(count)
                .enumerate()
                .for_each(|(row, similarities)| each(block * BLOCK + row, similarities));
        }
    }
}

fn norm(embedding: &[f32]) -> f32 {
    dot(embedding, embedding).sqrt().max(1e-12)
}

fn unit(embedding: &[f32]) -> impl Iterator<Item = f32> {
    let norm = norm(embedding);
    embedding.iter().map(move |value| value / norm)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::testing::numbers;

    #[test]
    fn every_query_meets_every_embedding() {
        let (known, queries, mut set) = (numbers(1, 7 * 5), numbers(2, (BLOCK + 3) * 5), Neighbours::new(5, 7));
        known.chunks(5).for_each(|row| set.push(row));
        let mut seen = 0;
        set.compare(&queries, |query, similarities| {
            for (found, row) in similarities.iter().zip(known.chunks(5)) {
                assert!((found - Neighbours::cosine(&queries[query * 5..][..5], row)).abs() < 1e-6);
                seen += 1;
            }
        });
        assert_eq!(seen, (BLOCK + 3) * 7);
        assert_eq!([Neighbours::cosine(&[3.0, 4.0], &[4.0, 3.0]), Neighbours::cosine(&[0.0], &[1.0])], [0.96, 0.0]);
    }
}
