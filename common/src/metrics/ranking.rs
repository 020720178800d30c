//! The area under the ROC curve.

use super::Scored;

/// The mean area of each class against the rest, and each row's influence on it (DeLong et al.
/// 1988). Of two classes only the second is ranked, as both give the same area. Rows that are all
/// of one class score one half.
pub fn auc(scored: &Scored) -> (f64, Vec<f64>) {
    let rows = scored.labels.len();
    let classes = scored.tally.classes();
    let is_ranked = |&class: &usize| (1..rows).contains(&(scored.tally.rows(class) as usize));
    let ranked: Vec<usize> = (usize::from(classes == 2)..classes)
        .filter(is_ranked)
        .collect();
    let mut total = 0.0;
    let mut influences = vec![0.0; rows];
    for &class in &ranked {
        // Probabilities are never negative, so their bits sort as they do.
        let mut order: Vec<u64> = (0..)
            .zip(scored.rows())
            .map(|(row, (_, all))| u64::from(all[class].abs().to_bits()) << 32 | row)
            .collect();
        order.sort_unstable();
        let is_own = |key: &u64| scored.labels[*key as u32 as usize] as usize == class;
        let own = scored.tally.rows(class);
        let others = rows as f64 - scored.tally.rows(class);
        // For each row, the share of the other side that it is rightly ordered against.
        let mut placements = Vec::with_capacity(rows);
        let mut own_below = 0.0;
        let mut others_below = 0.0;
        let mut area = 0.0;
        for tied in order.chunk_by(|a, b| a >> 32 == b >> 32) {
            let own_tied = tied.iter().filter(|key| is_own(key)).count() as f64;
            let others_tied = tied.len() as f64 - own_tied;
            let placed = [
                1.0 - (own_below + own_tied / 2.0) / own,
                (others_below + others_tied / 2.0) / others,
            ];
            placements.extend(tied.iter().map(|key| placed[usize::from(is_own(key))]));
            area += own_tied * placed[1] / own;
            own_below += own_tied;
            others_below += others_tied;
        }
        for (key, placement) in order.iter().zip(placements) {
            let side = if is_own(key) { own } else { others };
            influences[*key as u32 as usize] += (placement - area) / side / ranked.len() as f64;
        }
        total += area;
    }
    (
        if ranked.is_empty() {
            0.5
        } else {
            total / ranked.len() as f64
        },
        influences,
    )
}
