//! Bytes, shares and counts, as people type and read them.

use crate::{Error, Result, ensure};

/// Reads `1048576`, `512MB`, `512 MiB` or `0.5gib`. `MB` is a power of ten; `MiB` and a bare `M` are powers of two.
pub fn parse_bytes(text: &str) -> Result<u64> {
    let invalid = || Error::new(format!("`{text}` is not a size")).with_help("write 1048576, 512MiB or 0.5GB");
    let lower = text.trim().to_ascii_lowercase().replace('_', "");
    let number = lower.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &lower[number.len()..];
    let power = |prefix: &str| {
        ["k", "m", "g", "t", "p"]
            .iter()
            .position(|p| *p == prefix)
            .map(|i| i as u32 + 1)
    };
    let scale = match unit.split_at(unit.len().min(1)) {
        ("" | "b", "") | ("b", "ytes") => Some(1),
        (prefix, "b") => power(prefix).map(|power| 1000_u64.pow(power)),
        (prefix, "" | "i" | "ib") => power(prefix).map(|power| 1024_u64.pow(power)),
        _ => None,
    };
    let number = number.trim();
    let scale = scale.ok_or_else(invalid)?;
    let bytes = match number.parse::<u64>() {
        Ok(whole) => u128::from(whole) * u128::from(scale),
        Err(_) => {
            // Elsewhere `0.5` and `1.0` are shares, which must not pass for a byte.
            let is_size = |amount: &f64| scale > 1 || (*amount > 1.0 && amount.fract() == 0.0);
            (parse_amount(number).filter(is_size).ok_or_else(invalid)? * scale as f64).round() as u128
        }
    };
    ensure!(bytes <= u128::from(u64::MAX), "`{text}` does not fit in 64 bits");
    Ok(bytes as u64)
}

/// Reads `5%` as `5.0`.
pub fn parse_percent(text: &str) -> Result<f64> {
    let number = text.trim().strip_suffix('%').or((text.trim() == "0").then_some("0"));
    let invalid = || Error::new(format!("`{text}` is not a percentage")).with_help("write 5% or 12.5%");
    number
        .and_then(|number| parse_amount(number.trim()))
        .ok_or_else(invalid)
}

fn parse_amount(text: &str) -> Option<f64> {
    text.parse()
        .ok()
        .filter(|amount: &f64| amount.is_finite() && *amount >= 0.0)
}

/// A size to three or four digits, such as `384 MiB` or `19.42 GiB`.
pub fn format_bytes(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"][power as usize];
    let scale = 1024_u64.pow(power);
    let amount = bytes as f64 / scale as f64;
    let decimals = if amount >= 100.0 || bytes.is_multiple_of(scale) {
        0
    } else {
        2
    };
    format!("{amount:.decimals$} {unit}")
}

/// A number with its thousands set apart, such as `1,696`.
pub fn format_count(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", format_count(count / 1000), count % 1000),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_parse_as_people_type_them() {
        let cases = [
            ("512MB", 512_000_000),
            ("512 MiB", 512 << 20),
            ("0.5gib", 1 << 29),
            ("1_024", 1024),
            ("2k", 2048),
            ("6e9", 6_000_000_000),
        ];
        for (text, bytes) in cases {
            assert_eq!(parse_bytes(text), Ok(bytes), "{text}");
        }
        for text in [
            "",
            "MiB",
            "-1",
            "1,5GB",
            "12 parsecs",
            "nan",
            "0.5",
            "1.0",
            "99999999 PiB",
            "1é",
        ] {
            assert!(parse_bytes(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_print_short() {
        let printed = [0, 1023, 1024, 1536, 384 << 20, 20_853_260_292].map(format_bytes);
        assert_eq!(printed, ["0 B", "1023 B", "1 KiB", "1.50 KiB", "384 MiB", "19.42 GiB"]);
        assert_eq!(format_count(1_002_030), "1,002,030");
    }
}
