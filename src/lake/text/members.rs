//! Finds the members of a JSON object. The commonest values are passed over here, the rest by jiter.

use jiter::Jiter;

/// Objects that lie deeper are left to jiter, which bounds its recursion.
const DEEPEST: usize = 4;

/// Python writes NaN into JSON.
pub fn reader(text: &str) -> Jiter<'_> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan()
}

/// A short name as compact JSON writes it, with its colon, to be recognised in one comparison.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    bytes: u128,
    mask: u128,
    length: usize,
}

impl Key {
    pub fn of(name: &str) -> Option<Self> {
        let (source, mut bytes) = (format!("\"{name}\":"), [0; 16]);
        bytes.get_mut(..source.len())?.copy_from_slice(source.as_bytes());
        let is_plain = !name.bytes().any(|byte| matches!(byte, b'"' | b'\\' | ..b' '));
        let mask = u128::MAX >> (128 - 8 * source.len());
        is_plain.then_some(Self { bytes: u128::from_le_bytes(bytes), mask, length: source.len() })
    }

    #[inline(always)]
    fn starts(&self, bytes: &[u8]) -> bool {
        bytes
            .first_chunk()
            .is_some_and(|&start| u128::from_le_bytes(start) & self.mask == self.bytes)
    }
}

/// Takes the members of an object.
pub trait Members<'a> {
    /// The key that is likely to come next.
    fn expected(&self) -> Option<&Key>;

    /// Takes a `name`, which is `None` for the expected one, and its value's source. `None` stops.
    fn add(&mut self, name: Option<&str>, source: &'a str) -> Option<()>;
}

struct Ignored;

impl Members<'_> for Ignored {
    fn expected(&self) -> Option<&Key> {
        None
    }

    #[inline(always)]
    fn add(&mut self, _: Option<&str>, _: &str) -> Option<()> {
        Some(())
    }
}

/// Goes through the object at the start of `text`, and gives its length.
/// `None` if it is not valid, or if the `members` stop.
#[inline]
pub fn read_members<'a>(text: &'a str, members: &mut impl Members<'a>) -> Option<usize> {
    object_end(text, 0, 0, members)
}

#[inline(always)]
fn object_end<'a>(
    text: &'a str,
    start: usize,
    depth: usize,
    members: &mut impl Members<'a>,
) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut byte) = token(bytes, start + 1)?;
    if byte == b'}' {
        return Some(at + 1);
    }
    while byte == b'"' {
        // Where the key ends, unless it is the expected one, and whether it has no escapes.
        let (key, after_colon) = match members.expected() {
            Some(key) if key.starts(&bytes[at..]) => (None, at + key.length),
            _ => {
                let plain = plain_string_end(bytes, at);
                let end = plain.or_else(|| unusual_end(text, at))?;
                let (colon, b':') = token(bytes, end)? else { return None };
                (Some((end, plain.is_some())), colon + 1)
            }
        };
        let (start, first) = token(bytes, after_colon)?;
        let end = match first {
            b'"' => plain_string_end(bytes, start),
            b'0'..=b'9' => plain_number_end(bytes, start),
            b'n' => bytes[start..].starts_with(b"null").then_some(start + 4),
            b't' => bytes[start..].starts_with(b"true").then_some(start + 4),
            b'f' => bytes[start..].starts_with(b"false").then_some(start + 5),
            b'{' if depth < DEEPEST => Some(inner_object_end(text, start, depth + 1)?),
            _ => None,
        };
        let end = end.or_else(|| unusual_end(text, start))?;
        let source = text.get(start..end)?;
        match key {
            None => members.add(None, source),
            Some((end, true)) => members.add(Some(text.get(at + 1..end - 1)?), source),
            Some(_) => members.add(Some(reader(&text[at..]).next_str().ok()?), source),
        }?;
        (at, byte) = match token(bytes, end)? {
            (comma, b',') => token(bytes, comma + 1)?,
            (brace, b'}') => return Some(brace + 1),
            _ => return None,
        };
    }
    None
}

fn inner_object_end(text: &str, start: usize, depth: usize) -> Option<usize> {
    object_end(text, start, depth, &mut Ignored)
}

#[inline(never)]
fn unusual_end(text: &str, start: usize) -> Option<usize> {
    let mut json = reader(text.get(start..)?);
    json.next_skip().ok().map(|()| start + json.current_index())
}

/// The place and the first byte of the next token.
#[inline(always)]
fn token(bytes: &[u8], mut at: usize) -> Option<(usize, u8)> {
    loop {
        match *bytes.get(at)? {
            byte if byte > b' ' => return Some((at, byte)),
            b' ' | b'\t' | b'\r' | b'\n' => at += 1,
            _ => return None,
        }
    }
}

/// The end of a string without escapes, eight bytes at a time.
#[inline(always)]
fn plain_string_end(bytes: &[u8], start: usize) -> Option<usize> {
    const ONES: u64 = u64::MAX / 0xff;
    // The lowest byte of the result that has its high bit set is the first one below the bound.
    let below = |word: u64, bound: u8| word.wrapping_sub(ONES * u64::from(bound)) & !word;
    let mut at = start + 1;
    loop {
        let word = u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?);
        let equal = |byte: u8| below(word ^ (ONES * u64::from(byte)), 1);
        let stops = (equal(b'"') | equal(b'\\') | below(word, b' ')) & (ONES << 7);
        if stops != 0 {
            at += stops.trailing_zeros() as usize / 8;
            return (bytes[at] == b'"').then_some(at + 1);
        }
        at += 8;
    }
}

/// The end of a number without a sign or an exponent.
#[inline(always)]
fn plain_number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let digits_end = |from: usize| {
        let count = bytes[from..].iter().position(|byte| !byte.is_ascii_digit())?;
        (count > 0).then_some(from + count)
    };
    let whole = digits_end(start).filter(|&end| bytes[start] != b'0' || end == start + 1)?;
    let end = if bytes[whole] == b'.' { digits_end(whole + 1)? } else { whole };
    (!matches!(bytes[end], b'e' | b'E')).then_some(end)
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn objects_end_where_jiter_says() {
        let sound = r#"{"a":"plain text, 登录","b\n" : -1.5e3,"c":{"d":{"e":{"f":{"g":{"h":[0,{}]}}}},"i":0.25},
            "j":null,"k":true,"l":false,"m":"\"\u00e9","n":120,"o":NaN,"p":{ }}  {"next":"row"}"#;
        let (mut random, mut valid) = (StdRng::seed_from_u64(1), 0);
        let strays: Vec<_> = "\"\\{}[],: \n\t\u{1}01.eE-ntx登".chars().collect();
        for _ in 0..20_000 {
            let mut text: Vec<_> = sound.chars().collect();
            let at = random.random_range(1..text.len());
            match random.random_range(0..4) {
                0 => text.truncate(at),
                1 => drop(text.remove(at)),
                2 => text[at] = *strays.choose(&mut random).unwrap(),
                _ => text.insert(at, *strays.choose(&mut random).unwrap()),
            }
            let text = String::from_iter(text);
            let expected = unusual_end(&text, 0);
            assert_eq!(read_members(&text, &mut Ignored), expected, "{text}");
            valid += usize::from(expected.is_some());
        }
        assert!((2_000..18_000).contains(&valid), "{valid}");
    }
}
