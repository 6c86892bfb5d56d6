//! A map from field names to values, tuned for the lookup that each field of each document makes.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::Key;

/// Marks a bucket that is not in use. It is past the end of any list of slots.
const EMPTY: u32 = u32::MAX;

/// 2^64 divided by the golden ratio. Multiplying by it spreads a word's bits upwards.
const SPREAD: u64 = 0x9E37_79B9_7F4A_7C15;

/// A hash map with field names as keys, which keeps them in the order of insertion.
///
/// A name of up to sixteen bytes is hashed and compared as two words, with no loop over its bytes.
#[derive(Clone, Debug)]
pub(crate) struct KeyMap<T> {
    slots: Vec<Slot<T>>,
    /// Indexes into `slots`, placed by open addressing. The length is a power of two, and at most
    /// an eighth are in use, so that a lookup seldom probes twice.
    buckets: Vec<u32>,
}

/// One name and its value.
#[derive(Clone, Debug)]
struct Slot<T> {
    /// The [`Key::head`] of the name.
    head: u64,
    name: Box<[u8]>,
    value: T,
}

impl<T> Slot<T> {
    #[inline(always)]
    fn is_named(&self, key: Key<'_>) -> bool {
        let same_after_head = match key.bytes.len() {
            // A name holds no zero, so the head of a short name tells its length too.
            0..8 => true,
            length @ 8..=16 => self.name.len() == length && tail(&self.name) == tail(key.bytes),
            _ => *self.name == *key.bytes,
        };
        self.head == key.head && same_after_head
    }
}

/// The last eight bytes of a name, or zero if it is shorter.
///
/// Together with the head, they cover a name of up to sixteen bytes.
#[inline(always)]
fn tail(name: &[u8]) -> u64 {
    name.last_chunk()
        .map_or(0, |last| u64::from_le_bytes(*last))
}

#[inline(always)]
fn hash(key: Key<'_>) -> usize {
    let mut word = key.head ^ tail(key.bytes).rotate_left(29);
    if key.bytes.len() > 16 {
        word ^= FixedState::default().hash_one(key.bytes);
    }
    // Only the top bits of the product depend on all of the word. The swap brings them down to the
    // low bits, which choose the bucket.
    word.wrapping_mul(SPREAD).swap_bytes() as usize
}

impl<T> Default for KeyMap<T> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            buckets: Vec::new(),
        }
    }
}

impl<T> KeyMap<T> {
    #[inline(always)]
    fn index_of(&self, key: Key<'_>) -> Option<usize> {
        let mask = self.buckets.len().wrapping_sub(1);
        let mut bucket = hash(key);
        loop {
            // The first `?` ends the search in a map with no buckets, the second at an empty one.
            let index = *self.buckets.get(bucket & mask)? as usize;
            if self.slots.get(index)?.is_named(key) {
                return Some(index);
            }
            bucket = bucket.wrapping_add(1);
        }
    }

    #[inline]
    pub fn get(&self, key: Key<'_>) -> Option<&T> {
        let index = self.index_of(key)?;
        Some(&self.slots[index].value)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, key: Key<'_>) -> Option<&mut T> {
        let index = self.index_of(key)?;
        Some(&mut self.slots[index].value)
    }

    /// The value of `key`, which is added with the default value if it is not there.
    #[inline]
    pub fn entry(&mut self, key: Key<'_>) -> &mut T
    where
        T: Default,
    {
        let index = match self.index_of(key) {
            Some(index) => index,
            None => self.insert(key, T::default()),
        };
        &mut self.slots[index].value
    }

    /// Adds a name that is not there yet, and returns its place in the order of insertion.
    pub fn insert(&mut self, key: Key<'_>, value: T) -> usize {
        let index = self.slots.len();
        self.slots.push(Slot {
            head: key.head,
            name: key.bytes.into(),
            value,
        });
        if self.buckets.len() < 8 * self.slots.len() {
            self.grow();
        } else {
            self.assign_bucket(index);
        }
        index
    }

    /// Makes a larger set of buckets, and puts every slot in one.
    fn grow(&mut self) {
        self.buckets = vec![EMPTY; (16 * self.slots.len()).next_power_of_two()];
        for index in 0..self.slots.len() {
            self.assign_bucket(index);
        }
    }

    /// Puts the slot at `index` in the first free bucket from its hash on.
    fn assign_bucket(&mut self, index: usize) {
        let mask = self.buckets.len() - 1;
        let mut bucket = hash(Key::new(&self.slots[index].name)) & mask;
        while self.buckets[bucket] != EMPTY {
            bucket = (bucket + 1) & mask;
        }
        self.buckets[bucket] = index as u32;
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// The names and values, in the order of insertion.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], &T)> {
        self.slots.iter().map(|slot| (&*slot.name, &slot.value))
    }

    /// The values, in the order of insertion.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.slots.iter_mut().map(|slot| &mut slot.value)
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

    #[test]
    fn keeps_the_order_of_insertion() {
        let mut map = KeyMap::<u8>::default();
        assert_eq!(map.get(Key::new(b"z")), None);
        for name in ["z", "", "a", "z"] {
            *map.entry(Key::new(name.as_bytes())) += 1;
        }
        let expected: [(&[u8], &u8); 3] = [(b"z", &2), (b"", &1), (b"a", &1)];
        assert_eq!(map.iter().collect::<Vec<_>>(), expected);
    }
}
