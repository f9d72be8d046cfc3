//! Text as editors and spreadsheets encode it.

use std::borrow::Cow;

/// Bytes as text, with U+FFFD for what is malformed.
pub struct Decoded<'a> {
    pub text: Cow<'a, str>,
    pub encoding: &'static str,
    pub is_malformed: bool,
}

/// Decodes UTF-8, or UTF-16 where a byte-order mark says so.
pub fn decode(bytes: &[u8]) -> Decoded<'_> {
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, "UTF-16LE", u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, "UTF-16BE", u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => {
            let text = String::from_utf8_lossy(rest);
            Decoded { is_malformed: matches!(text, Cow::Owned(_)), text, encoding: "UTF-8" }
        }
    }
}

fn utf16(bytes: &[u8], encoding: &'static str, unit: fn([u8; 2]) -> u16) -> Decoded<'static> {
    let (pairs, odd) = bytes.as_chunks();
    let characters =
        char::decode_utf16(pairs.iter().copied().map(unit)).map(Result::ok).chain(odd.iter().map(|_| None));
    let is_malformed = characters.clone().any(|character| character.is_none());
    let text = characters.map(|character| character.unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
    Decoded { text, encoding, is_malformed }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_picks_the_encoding_and_a_cut_character_is_malformed() {
        let cases: [(&[u8], _, _); 6] = [
            (b"\xef\xbb\xbfa\xc3\xa9", "aé", false),
            (b"\xff\xfea\0\x3d\xd8\x00\xde", "a😀", false),
            (b"\xfe\xff\0a\0\xe9", "aé", false),
            (b"a\xe9", "a\u{fffd}", true),
            (b"\xff\xfea\0\x3d\xd8", "a\u{fffd}", true),
            (b"\xff\xfea\0b", "a\u{fffd}", true),
        ];
        for (bytes, text, is_malformed) in cases {
            let decoded = decode(bytes);
            assert_eq!((&*decoded.text, decoded.is_malformed), (text, is_malformed));
        }
    }
}
