//! The syntax of a tunable's number: that of `strtoul` with base 0.

/// The number that `text` starts with, or 0, and what follows it. A negative number wraps; one too large saturates.
pub fn parse_prefix(text: &[u8]) -> (u64, &[u8]) {
    let blanks = text.iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    let (is_negative, unsigned) = match &text[blanks..] {
        [b'-', rest @ ..] => (true, rest),
        [b'+', rest @ ..] | rest => (false, rest),
    };
    let (radix, digits) = match unsigned {
        [b'0', b'x' | b'X', rest @ ..] => (16, rest),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    let (mut number, mut rest) = (0_u64, digits);
    while let Some(digit) = rest.first().and_then(|&byte| char::from(byte).to_digit(radix)) {
        match number.checked_mul(radix.into()).and_then(|shifted| shifted.checked_add(digit.into())) {
            Some(longer) => (number, rest) = (longer, &rest[1..]),
            None => return (u64::MAX, rest),
        }
    }
    (if is_negative { number.wrapping_neg() } else { number }, rest)
}
