//! Small changes to a file that mostly keep its syntax, and so get past the parser.

use lowtide::op::OpDef;

const NUMBERS: &str = "0 1 2 3 -1 -2 -3 7 64 65 0.5 1e308 1e-320 2147483648 4294967296 4611686018427387904 \
    9223372036854775807 -9223372036854775808 18446744073709551615";
const TYPES: &str = "f32 f16 bf16 f64 i64 i32 u8 i8 u4 bool";

/// The bytes with one change to a word, a number, a line or a byte.
pub fn mutate(bytes: &[u8], seed: u64) -> Vec<u8> {
    let mut dice = oorandom::Rand32::new(seed);
    let mut below = |count: usize| dice.rand_range(0..count.max(1) as u32) as usize;
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-.".contains(byte);
    let kind = below(8);
    let mut pieces: Vec<&[u8]> = match kind {
        0 => bytes.chunks(1).collect(),
        1 => bytes.split_inclusive(|&byte| byte == b'\n').collect(),
        _ => bytes.chunk_by(|a, b| is_word(a) == is_word(b)).collect(),
    };
    let is_op = |word: &[u8]| OpDef::all().any(|def| def.name().as_bytes() == word);
    // Names of fields are left alone: any other is refused at once.
    let is_value = |&at: &usize| {
        let is_key = pieces
            .get(at + 1)
            .is_some_and(|next| next.starts_with(b":") || next.starts_with(b"\":"));
        kind < 2 || is_word(&pieces[at][0]) && !is_key
    };
    let places: Vec<_> = (0..pieces.len()).filter(is_value).collect();
    if places.is_empty() {
        return [bytes, &[below(256) as u8]].concat();
    }
    let at = places[below(places.len())];
    let other = pieces[places[below(places.len())]];
    let byte = [below(256) as u8];
    let old = pieces[at];
    let repeated = [pieces[at], b", ", pieces[at]].concat();
    let choices: Vec<&[u8]> = match kind {
        0 => vec![&byte, &byte, &[0xff], &[]],
        1 => vec![other, &[]],
        2 => vec![&repeated, &[]],
        _ if old[0].is_ascii_digit() || old[0] == b'-' => NUMBERS.split(' ').map(str::as_bytes).collect(),
        _ if TYPES.split(' ').any(|name| name.as_bytes() == old) => TYPES.split(' ').map(str::as_bytes).collect(),
        _ if is_op(old) => {
            let mut names: Vec<_> = OpDef::all().map(|def| def.name().as_bytes()).collect();
            names.sort_unstable();
            names
        }
        _ => vec![other],
    };
    pieces[at] = choices[below(choices.len())];
    pieces.concat()
}
