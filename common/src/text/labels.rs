//! Which spellings of a name or a label mean the same.

use super::{lower_case, normalise};

/// Names match whatever their case and outer spaces. Turkish capitals make dotted and dotless i one
/// letter.
pub fn fold_case(name: &str) -> String {
    lower_case(&normalise(name)).replace('ı', "i")
}

/// A label without the differences that carry no meaning: case, outer spaces, a full stop, and the
/// form of a whole number.
pub fn label_key(label: &str) -> String {
    let folded = fold_case(&label_spelling(label));
    folded
        .strip_suffix('.')
        .filter(|word| word.ends_with(char::is_alphabetic))
        .map(str::to_owned)
        .unwrap_or(folded)
}

/// `+1`, `1.0` and `1,00` are spelled `1`. `1,000` may be a thousand and `1.10` a code, so they
/// stay.
pub fn label_spelling(label: &str) -> String {
    let label = normalise(label).replace('−', "-");
    let whole = match label.split_once(['.', ',']) {
        Some((whole, zeros)) if zeros.len() != 3 && zeros.bytes().all(|digit| digit == b'0') => {
            whole
        }
        _ => &label,
    };
    whole
        .parse::<i64>()
        .map_or_else(|_| label.clone(), |number| number.to_string())
}
