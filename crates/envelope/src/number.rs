//! Whether a JSON number fits a double.

use std::cmp::Ordering;
use std::iter;

/// 2^1024 - 2^970, the least number that rounds to infinity.
const LEAST_OVERFLOW: &[u8; 309] = b"\
    17976931348623158079372897140530341507993413271003782693617377898044496829276475\
    09466490179775872070963302864166928879109465555478519404026306574886715058206819\
    08902000708383676273854845817711531764475730270069855571366959622842914819860834\
    936475292719074168444365510704342711559699508093042880177904174497792";

/// Compares a checked number's digits with the bound. Parsing it as a float would give the same
/// answer, but takes microseconds close to the bound: seconds, for a message full of such numbers.
#[cold]
pub(crate) fn overflows(number: &[u8]) -> bool {
    let unsigned = number.strip_prefix(b"-").unwrap_or(number);
    let mut parts = unsigned.split(|byte| matches!(byte, b'e' | b'E'));
    let mantissa = parts.next().unwrap_or_default();
    let exponent = parts.next().map_or(0, saturating_exponent);

    let digits = mantissa.iter().filter(|byte| byte.is_ascii_digit());
    let Some(leading_zeros) = digits.clone().position(|&digit| digit != b'0') else {
        return false;
    };
    let before_point = mantissa.iter().take_while(|&&byte| byte != b'.').count();
    let whole_digits = before_point as i128 - leading_zeros as i128 + exponent;
    match whole_digits.cmp(&(LEAST_OVERFLOW.len() as i128)) {
        Ordering::Equal => {
            let padded = digits.skip(leading_zeros).chain(iter::repeat(&b'0'));
            padded.take(LEAST_OVERFLOW.len()).ge(LEAST_OVERFLOW)
        }
        order => order.is_gt(),
    }
}

fn saturating_exponent(text: &[u8]) -> i128 {
    let digits = text.iter().filter(|byte| byte.is_ascii_digit());
    let size = digits.fold(0_u64, |size, digit| {
        size.saturating_mul(10)
            .saturating_add(u64::from(digit - b'0'))
    });
    match text {
        [b'-', ..] => -i128::from(size),
        _ => i128::from(size),
    }
}
