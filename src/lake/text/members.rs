//! Finds the members of a JSON object. The commonest values are passed over here, the rest by jiter.

use jiter::Jiter;

/// Objects that lie deeper are left to jiter, which bounds its recursion.
const DEEPEST: usize = 4;

/// Python writes NaN into JSON.
pub fn reader(text: &str) -> Jiter<'_> {
    Jiter::new(text.as_bytes()).with_allow_inf_nan()
}

/// Shows `visit` each key of the object at the start of `text`, and its value's source.
/// Gives the object's length; `None` if it is not valid, or if `visit` says so.
#[inline]
pub fn members<'a>(
    text: &'a str,
    mut visit: impl FnMut(&str, &'a str) -> Option<()>,
) -> Option<usize> {
    object_end(text, 0, 0, |key, is_plain, value| match is_plain {
        true => visit(&text[key.0 + 1..key.1 - 1], &text[value.0..value.1]),
        false => visit(reader(&text[key.0..]).next_str().ok()?, &text[value.0..value.1]),
    })
}

/// Where a token starts and ends.
type Bounds = (usize, usize);

#[inline(always)]
fn object_end(
    text: &str,
    start: usize,
    depth: usize,
    mut visit: impl FnMut(Bounds, bool, Bounds) -> Option<()>,
) -> Option<usize> {
    let bytes = text.as_bytes();
    let (mut at, mut byte) = token(bytes, start + 1)?;
    if byte == b'}' {
        return Some(at + 1);
    }
    while byte == b'"' {
        let plain = plain_string_end(bytes, at);
        let key = (at, plain.or_else(|| unusual_end(text, at))?);
        let (colon, b':') = token(bytes, key.1)? else { return None };
        let (start, first) = token(bytes, colon + 1)?;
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
        visit(key, plain.is_some(), (start, end))?;
        (at, byte) = match token(bytes, end)? {
            (comma, b',') => token(bytes, comma + 1)?,
            (brace, b'}') => return Some(brace + 1),
            _ => return None,
        };
    }
    None
}

fn inner_object_end(text: &str, start: usize, depth: usize) -> Option<usize> {
    object_end(text, start, depth, |_, _, _| Some(()))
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
            assert_eq!(members(&text, |_, _| Some(())), expected, "{text}");
            valid += usize::from(expected.is_some());
        }
        assert!((2_000..18_000).contains(&valid), "{valid}");
    }
}
