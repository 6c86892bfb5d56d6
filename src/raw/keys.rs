//! A map from field names to their state, tuned for the lookup that every field of every document makes.

use super::Key;

/// Keeps its entries in the order of insertion.
#[derive(Clone, Debug)]
pub(crate) struct KeyMap<T> {
    entries: Vec<Entry<T>>,
    /// Open addressing, at most an eighth full. Holds indexes into `entries`.
    buckets: Vec<u32>,
}

#[derive(Clone, Debug)]
struct Entry<T> {
    head: u64,
    name: Box<[u8]>,
    value: T,
}

const EMPTY: u32 = u32::MAX;

impl<T> Default for KeyMap<T> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            buckets: Vec::new(),
        }
    }
}

/// The last eight bytes of a name of at least eight. With the head, they cover names of up to sixteen.
#[inline(always)]
fn tail(name: &[u8]) -> u64 {
    name.last_chunk()
        .map_or(0, |last| u64::from_le_bytes(*last))
}

#[inline(always)]
fn hash(key: Key<'_>) -> usize {
    let mut word = key.head ^ tail(key.bytes).rotate_left(29);
    if key.bytes.len() > 16 {
        word ^= std::hash::BuildHasher::hash_one(&foldhash::fast::FixedState::default(), key.bytes);
    }
    // The top bits of the product depend on all of the word, and the buckets are indexed by the low ones.
    word.wrapping_mul(0x9E37_79B9_7F4A_7C15).swap_bytes() as usize
}

impl<T> KeyMap<T> {
    #[inline(always)]
    fn index_of(&self, key: Key<'_>) -> Option<usize> {
        let (mask, mut at) = (self.buckets.len().wrapping_sub(1), hash(key));
        loop {
            let index = *self.buckets.get(at & mask)? as usize;
            let entry = self.entries.get(index)?;
            let same = match key.bytes.len() {
                // A name holds no zero, so a short name's head tells its length too.
                0..8 => true,
                length @ 8..=16 => {
                    entry.name.len() == length && tail(&entry.name) == tail(key.bytes)
                }
                _ => *entry.name == *key.bytes,
            };
            if entry.head == key.head && same {
                return Some(index);
            }
            at = at.wrapping_add(1);
        }
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: Key<'_>) -> Option<&mut T> {
        self.index_of(key)
            .map(|index| &mut self.entries[index].value)
    }

    #[inline]
    pub fn get(&self, key: Key<'_>) -> Option<&T> {
        self.index_of(key).map(|index| &self.entries[index].value)
    }

    #[inline]
    pub fn entry(&mut self, key: Key<'_>) -> &mut T
    where
        T: Default,
    {
        let index = self
            .index_of(key)
            .unwrap_or_else(|| self.insert(key, T::default()));
        &mut self.entries[index].value
    }

    /// Adds a name that is not there yet.
    pub fn insert(&mut self, key: Key<'_>, value: T) -> usize {
        let index = self.entries.len();
        self.entries.push(Entry {
            head: key.head,
            name: key.bytes.into(),
            value,
        });
        let mut unplaced = index..index + 1;
        if self.buckets.len() < 8 * self.entries.len() {
            self.buckets = vec![EMPTY; (16 * self.entries.len()).next_power_of_two()];
            unplaced.start = 0;
        }
        let mask = self.buckets.len() - 1;
        for index in unplaced {
            let mut at = hash(Key::new(&self.entries[index].name)) & mask;
            while self.buckets[at] != EMPTY {
                at = (at + 1) & mask;
            }
            self.buckets[at] = index as u32;
        }
        index
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &T)> {
        self.entries
            .iter()
            .map(|entry| (&*entry.name, &entry.value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|entry| &mut entry.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tells_similar_names_of_every_length_apart() {
        let names: Vec<String> = (0..24)
            .flat_map(|length| {
                (0..=length).map(move |at| "a".repeat(at) + "b" + &"a".repeat(length - at))
            })
            .collect();
        let mut map = KeyMap::default();
        for (number, name) in names.iter().enumerate() {
            *map.entry(Key::new(name.as_bytes())) = number;
        }
        for (number, name) in names.iter().enumerate() {
            assert_eq!(map.get(Key::new(name.as_bytes())), Some(&number));
        }
        assert_eq!(map.get(Key::new(b"aaaaaaaa")), None);
    }
}
