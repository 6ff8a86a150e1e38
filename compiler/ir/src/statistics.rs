//! Aggregates: a row of words, the same in a map and in userspace, in which all zeros is empty.

crate::ids::named! {
    /// What a script can ask of an aggregate.
    pub enum Extractor {
        Count = "count",
        Sum = "sum",
        Min = "min",
        Max = "max",
        Avg = "avg",
        Variance = "variance",
    }
}

/// What an aggregate stores. Extractors are computed from these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Field {
    Count,
    Sum,
    /// Stored as `value ^ i64::MAX`, and combined by unsigned maximum.
    Min,
    /// Stored as `value ^ i64::MIN`, and combined by unsigned maximum.
    Max,
    /// The halves of the 128-bit sum of squares.
    SquaresLow,
    SquaresHigh,
    /// A bucket of the nth histogram.
    Bucket(u8),
}

impl Field {
    /// What a value is xored with in storage. Extracting from an empty aggregate gives anything
    /// for `Min` and `Max`.
    pub fn mask(self) -> i64 {
        match self {
            Field::Min => i64::MAX,
            Field::Max => i64::MIN,
            _ => 0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Histogram {
    /// Bucket 64 holds 0, bucket `65 + n` the values from `2^n`, and `63 - n` their negatives.
    Log,
    /// Bucket 0 holds what is below `start`, the next `steps` one `step` each, and the last the rest.
    Linear { start: i64, step: i64, steps: u32 },
    /// For percentiles. The middle bucket holds 0, and those around it the magnitudes up to 63 each.
    /// From there on, each power of two has 32.
    Fine,
}

impl Histogram {
    pub const FINE_MIDDLE: usize = 1888;

    pub fn buckets(self) -> usize {
        match self {
            Histogram::Log => 128,
            Histogram::Fine => 2 * Histogram::FINE_MIDDLE,
            Histogram::Linear { steps, .. } => steps as usize + 2,
        }
    }

    pub fn bucket_of(self, value: i64) -> usize {
        match self {
            Histogram::Log => {
                let bits = (u64::BITS - value.unsigned_abs().leading_zeros()) as usize;
                if value < 0 { 64 - bits } else { 64 + bits }
            }
            Histogram::Fine => {
                let shift = (value.unsigned_abs() | 32).ilog2() as usize - 5;
                let nth = 32 * shift + (value.unsigned_abs() >> shift) as usize;
                if value < 0 { Histogram::FINE_MIDDLE - nth } else { Histogram::FINE_MIDDLE + nth }
            }
            Histogram::Linear { start, .. } if value < start => 0,
            Histogram::Linear { start, step, steps } => {
                (value.abs_diff(start) / step as u64).min(steps.into()) as usize + 1
            }
        }
    }
}

/// Which fields an aggregate stores: the count, and what its script needs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub sum: bool,
    pub min: bool,
    pub max: bool,
    pub squares: bool,
    pub histograms: Vec<Histogram>,
}

impl Statistics {
    /// The word that holds `field`, or the first bucket; `None` if it is not stored.
    pub fn word(&self, field: Field) -> Option<usize> {
        let min = 1 + usize::from(self.sum);
        let max = min + usize::from(self.min);
        let squares = max + usize::from(self.max);
        match field {
            Field::Count => Some(0),
            Field::Sum => self.sum.then_some(1),
            Field::Min => self.min.then_some(min),
            Field::Max => self.max.then_some(max),
            Field::SquaresLow => self.squares.then_some(squares),
            Field::SquaresHigh => self.squares.then_some(squares + 1),
            Field::Bucket(nth) => {
                (usize::from(nth) < self.histograms.len()).then(|| self.words_before(nth.into()))
            }
        }
    }

    pub fn words(&self) -> usize {
        self.words_before(self.histograms.len())
    }

    fn words_before(&self, histogram: usize) -> usize {
        let scalars = [self.sum, self.min, self.max, self.squares, self.squares];
        let buckets: usize =
            self.histograms[..histogram].iter().map(|histogram| histogram.buckets()).sum();
        1 + scalars.into_iter().filter(|&stored| stored).count() + buckets
    }

    /// Adds one sample to `row`.
    pub fn sample(&self, row: &mut [u64], value: i64) {
        row[0] = row[0].wrapping_add(1);
        if let Some(sum) = self.word(Field::Sum) {
            row[sum] = row[sum].wrapping_add(value as u64);
        }
        for field in [Field::Min, Field::Max] {
            if let Some(word) = self.word(field) {
                row[word] = row[word].max((value ^ field.mask()) as u64);
            }
        }
        self.set_squares(
            row,
            self.squares(row).wrapping_add(u128::from(value.unsigned_abs()).pow(2)),
        );
        for (nth, histogram) in self.histograms.iter().enumerate() {
            row[self.words_before(nth) + histogram.bucket_of(value)] += 1;
        }
    }

    /// Adds the samples of `other` to `row`.
    pub fn merge(&self, row: &mut [u64], other: &[u64]) {
        let squares = self.squares(row).wrapping_add(self.squares(other));
        let extremes = [self.word(Field::Min), self.word(Field::Max)];
        for (word, (ours, &theirs)) in row.iter_mut().zip(other).enumerate() {
            *ours = if extremes.contains(&Some(word)) {
                theirs.max(*ours)
            } else {
                ours.wrapping_add(theirs)
            };
        }
        self.set_squares(row, squares);
    }

    /// A field's value, or the first bucket's; 0 if it is not stored.
    pub fn field(&self, row: &[u64], field: Field) -> i64 {
        self.word(field).map_or(0, |word| row[word] as i64 ^ field.mask())
    }

    /// An extractor's value, for sorting.
    pub fn extract(&self, row: &[u64], extractor: Extractor) -> i64 {
        let (count, sum) = (row[0] as i64, self.field(row, Field::Sum));
        match extractor {
            Extractor::Count => count,
            Extractor::Sum => sum,
            Extractor::Min => self.field(row, Field::Min),
            Extractor::Max => self.field(row, Field::Max),
            Extractor::Avg => sum.checked_div(count).unwrap_or(0),
            Extractor::Variance if count < 2 => 0,
            Extractor::Variance => {
                let squared_sum = u128::from(sum.unsigned_abs()).pow(2).div_ceil(count as u128);
                (self.squares(row).wrapping_sub(squared_sum) / (count as u128 - 1)) as i64
            }
        }
    }

    fn squares(&self, row: &[u64]) -> u128 {
        self.word(Field::SquaresLow)
            .map_or(0, |low| u128::from(row[low + 1]) << 64 | u128::from(row[low]))
    }

    fn set_squares(&self, row: &mut [u64], squares: u128) {
        if let Some(low) = self.word(Field::SquaresLow) {
            (row[low], row[low + 1]) = (squares as u64, (squares >> 64) as u64);
        }
    }
}
