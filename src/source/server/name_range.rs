//! A range of collection names, such as `t_[00-15]`, which one table reads as a whole.

use crate::error::{Result, refuse};

const MAX_MEMBERS: u64 = 10_000;
/// No collection's name is longer than this.
const MAX_WIDTH: usize = 255;

struct NameRange<'a> {
    prefix: &'a str,
    first: u64,
    last: u64,
    /// The number of digits that `first` is written with. Shorter numbers are padded with zeros.
    width: usize,
    suffix: &'a str,
}

impl<'a> NameRange<'a> {
    fn parse(name: &'a str) -> Option<Self> {
        let (prefix, rest) = name.split_once('[')?;
        let (numbers, suffix) = rest.split_once(']')?;
        let (first, last) = numbers.split_once('-')?;
        Some(Self {
            prefix,
            first: first.parse().ok()?,
            last: last.parse().ok()?,
            width: first.len(),
            suffix,
        })
    }

    fn member(&self, number: u64) -> String {
        let width = self.width;
        format!("{}{number:0width$}{}", self.prefix, self.suffix)
    }
}

/// The names that `name` stands for. A name that holds no range stands for itself.
pub(super) fn members(name: &str) -> Result<Vec<String>> {
    let Some(range) = NameRange::parse(name) else {
        return Ok(vec![name.to_owned()]);
    };
    let steps = range.last.checked_sub(range.first);
    if steps.is_none_or(|steps| steps >= MAX_MEMBERS) || range.width > MAX_WIDTH {
        refuse!("the range in {name} must count upwards, over at most {MAX_MEMBERS} collections");
    }
    let numbers = range.first..=range.last;
    Ok(numbers.map(|number| range.member(number)).collect())
}

#[cfg(test)]
mod tests {
    use super::members;

    #[test]
    fn a_range_is_counted_out_and_padded_like_its_start() {
        for (name, expected) in [
            ("t_[08-10]", "t_08 t_09 t_10"),
            ("t_[9-10]_old", "t_9_old t_10_old"),
            ("[3-3]", "3"),
            ("orders", "orders"),
            ("t_[a-c]", "t_[a-c]"),
            ("t_[1-2", "t_[1-2"),
        ] {
            assert_eq!(members(name).unwrap().join(" "), expected);
        }
    }

    #[test]
    fn a_range_that_counts_down_or_too_far_is_refused() {
        assert_eq!(members("t[1-10000]").unwrap().len(), 10_000);
        for name in ["t[2-1]", "t[0-10000]", "t[0-18446744073709551615]"] {
            assert_eq!(
                members(name).unwrap_err().to_string(),
                format!("the range in {name} must count upwards, over at most 10000 collections")
            );
        }
    }
}
