//! Doris's serialized bitmap: one type byte, then little-endian data.
//!
//! Users store these bytes, so every code that is read here must stay readable.

use std::io::{self, Read};

use roaring::{RoaringBitmap, RoaringTreemap};

use super::id_set::IdSet;

const EMPTY: u8 = 0;
const SINGLE_32: u8 = 1;
/// A portable Roaring bitmap.
const ROARING_32: u8 = 2;
const SINGLE_64: u8 = 3;
/// A varint count, then that many pairs of high 32 bits and portable Roaring bitmap.
const ROARING_64: u8 = 4;
/// A `u8` count, then that many `u64`, in any order.
const SHORT_LIST: u8 = 5;
/// The same with a `u32` count.
const LONG_LIST: u8 = 10;

/// Appends the stored form of a set with one member.
pub fn encode_id(id: u64, out: &mut Vec<u8>) {
    match u32::try_from(id) {
        Ok(id) => {
            out.push(SINGLE_32);
            out.extend(id.to_le_bytes());
        }
        Err(_) => {
            out.push(SINGLE_64);
            out.extend(id.to_le_bytes());
        }
    }
}

/// Appends the stored form of a set, with one of the codes 0 to 4.
pub fn encode(set: &RoaringTreemap, out: &mut Vec<u8>) {
    let Some((min, max)) = set.min().zip(set.max()) else { return out.push(EMPTY) };
    if min == max {
        return encode_id(min, out);
    }
    let wide = max > u64::from(u32::MAX);
    let buckets = || set.bitmaps().filter(|(_, bucket)| !bucket.is_empty());
    if wide {
        out.push(ROARING_64);
        write_varint(buckets().count() as u64, out);
    } else {
        out.push(ROARING_32);
    }
    for (high, bucket) in buckets() {
        if wide {
            out.extend(high.to_le_bytes());
        }
        canonical(bucket).serialize_into(&mut *out).expect("a Vec accepts every write");
    }
}

/// The smallest form of `bucket`. Roaring keeps a run that is just as long as its array, so runs
/// are undone first, which gives equal sets equal bytes; except where that would take much memory.
fn canonical(bucket: &RoaringBitmap) -> RoaringBitmap {
    let mut bucket = bucket.clone();
    if bucket.len() <= 1 << 24 {
        bucket.remove_run_compression();
    }
    bucket.optimize();
    bucket
}

impl IdSet {
    /// Appends bytes that [`decode`] reads, in whichever code is cheapest to write. For scattered ids
    /// a plain list is far cheaper than Roaring. These bytes are never stored.
    pub fn encode_for_merging(mut self, out: &mut Vec<u8>) {
        if let Some(ids) = self.sorted_list()
            && let Ok(count) = u32::try_from(ids.len())
        {
            out.push(LONG_LIST);
            out.extend(count.to_le_bytes());
            return out.extend(ids.iter().flat_map(|id| id.to_le_bytes()));
        }
        encode(&self.into(), out);
    }
}

/// Reads a set in any of the codes 0 to 5 and 10.
pub fn decode(mut bytes: &[u8]) -> Result<IdSet, String> {
    match read_set(&mut bytes) {
        Ok(set) if bytes.is_empty() => Ok(set),
        Ok(_) => Err("the value is not a bitmap: bytes follow its end".into()),
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err("the value is not a bitmap: it is cut short".into())
        }
        Err(error) => Err(format!("the value is not a bitmap: {error}")),
    }
}

fn read_set(bytes: &mut &[u8]) -> io::Result<IdSet> {
    let [code] = read(bytes)?;
    match code {
        EMPTY => Ok(IdSet::default()),
        SINGLE_32 => Ok(vec![u32::from_le_bytes(read(bytes)?).into()].into()),
        SINGLE_64 => read_list(1, bytes),
        SHORT_LIST => read_list(u8::from_le_bytes(read(bytes)?).into(), bytes),
        LONG_LIST => read_list(u32::from_le_bytes(read(bytes)?), bytes),
        ROARING_32 => Ok(from_buckets(vec![(0, RoaringBitmap::deserialize_from(bytes)?)])),
        ROARING_64 => {
            let mut buckets = Vec::<(u32, _)>::new();
            for _ in 0..read_varint(bytes)? {
                let high = u32::from_le_bytes(read(bytes)?);
                if buckets.last().is_some_and(|&(previous, _)| previous >= high) {
                    return Err(io::Error::other("its buckets are out of order"));
                }
                buckets.push((high, RoaringBitmap::deserialize_from(&mut *bytes)?));
            }
            Ok(from_buckets(buckets))
        }
        _ => Err(io::Error::other(format!("type code {code} is not one of 0 to 5 and 10"))),
    }
}

fn from_buckets(buckets: Vec<(u32, RoaringBitmap)>) -> IdSet {
    let filled = buckets.into_iter().filter(|(_, bucket)| !bucket.is_empty());
    RoaringTreemap::from_bitmaps(filled).into()
}

fn read_list(count: u32, bytes: &mut &[u8]) -> io::Result<IdSet> {
    let length = (count as usize).saturating_mul(size_of::<u64>());
    let list = bytes.split_off(..length).ok_or(io::ErrorKind::UnexpectedEof)?;
    let ids: Vec<_> = list.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
    Ok(ids.into())
}

fn read<const N: usize>(bytes: &mut &[u8]) -> io::Result<[u8; N]> {
    let mut array = [0; N];
    bytes.read_exact(&mut array)?;
    Ok(array)
}

fn write_varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn read_varint(bytes: &mut &[u8]) -> io::Result<u64> {
    let mut value = 0;
    for shift in (0..u64::BITS).step_by(7) {
        let [byte] = read(bytes)?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Err(io::Error::other("its bucket count never ends"))
}
