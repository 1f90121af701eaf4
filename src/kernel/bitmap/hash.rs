//! Doris's hashes from text to ids. Stored bitmaps hold their results, so they must never change.

/// MurmurHash3 x86_32 with Doris's seed.
pub fn hash32(bytes: &[u8]) -> u64 {
    murmur3::murmur3_32_of_slice(bytes, 104_729).into()
}

/// The first lane of MurmurHash3 x64_128 run on its own, which no stock library computes.
pub fn hash64(bytes: &[u8]) -> u64 {
    let scramble = |word: [u8; 8]| {
        let word = u64::from_le_bytes(word).wrapping_mul(0x87c3_7b91_1142_53d5);
        word.rotate_left(31).wrapping_mul(0x4cf5_ad43_2745_937f)
    };
    let (words, rest) = bytes.as_chunks();
    let state = words.iter().fold(0_u64, |state, &word| {
        (state ^ scramble(word)).rotate_left(27).wrapping_mul(5).wrapping_add(0x52dc_e729)
    });
    // To copy the rest into a word would take longer than all the others.
    let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)).to_le_bytes();

    let mut state = state ^ scramble(last) ^ bytes.len() as u64;
    for factor in [0xff51_afd7_ed55_8ccd, 0xc4ce_b9fe_1a85_ec53] {
        state = (state ^ state >> 33).wrapping_mul(factor);
    }
    state ^ state >> 33
}
