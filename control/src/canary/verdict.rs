//! Judges a canary's new side against its old one. It is a pure function of their counts.

use std::ops::Add;

/// By how many points the new side's share of slow calls may exceed the old side's.
const SLOW_CALLS_TOLERANCE: f64 = 5.0;
/// A difference of this many standard errors arises by chance about once in 40 comparisons.
const SIGNIFICANT_Z_SCORE: f64 = 2.0;

/// The calls to one side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Sample {
    pub(super) calls: u64,
    pub(super) failures: u64,
    /// Those that were slower than the canary's bound. Without a bound there are none.
    pub(super) slow: u64,
}

impl Add for Sample {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            calls: self.calls.saturating_add(other.calls),
            failures: self.failures.saturating_add(other.failures),
            slow: self.slow.saturating_add(other.slow),
        }
    }
}

/// Everything that a step is judged on.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Evidence {
    /// The new side's calls in this step.
    pub(super) new: Sample,
    /// The old side's calls in this step.
    pub(super) old: Sample,
    /// The baseline of the step before.
    pub(super) old_earlier: Sample,
    /// Whether the old side has no weight, so that waiting can't add to its calls.
    pub(super) is_old_idle: bool,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Criteria {
    pub(super) minimum_calls: u64,
    /// By how many points the new side's share of failures may exceed the old side's.
    pub(super) failure_threshold: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    TooFewCalls,
    /// The new side is worse, so roll back.
    Worse(Symptom),
    /// Most calls on both sides are bad, so they say nothing of the new side.
    BothBad(Symptom),
    /// The new side may be worse, but more calls are needed to tell.
    Inconclusive(Symptom),
    Healthy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Symptom {
    Failures,
    SlowCalls,
}

impl Sample {
    pub(super) fn count(self, symptom: Symptom) -> u64 {
        match symptom {
            Symptom::Failures => self.failures,
            Symptom::SlowCalls => self.slow,
        }
    }
}

impl Evidence {
    /// The old side's calls that the new side is compared with.
    pub(super) fn baseline(&self, criteria: Criteria) -> Sample {
        if self.old.calls >= criteria.minimum_calls {
            return self.old;
        }
        let with_earlier = self.old + self.old_earlier;
        // A few stray calls that will never become more must not keep a step undecided for ever.
        if with_earlier.calls < criteria.minimum_calls && self.is_old_idle {
            return Sample::default();
        }
        with_earlier
    }
}

pub(super) fn judge(evidence: &Evidence, criteria: Criteria) -> Verdict {
    if evidence.new.calls < criteria.minimum_calls {
        return Verdict::TooFewCalls;
    }

    let by_failures = compare(evidence, Symptom::Failures, criteria);
    let by_latency = compare(evidence, Symptom::SlowCalls, criteria);
    match (by_failures, by_latency) {
        (Verdict::Worse(_), _) => by_failures,
        (_, Verdict::Worse(_)) | (Verdict::Healthy, _) => by_latency,
        _ => by_failures,
    }
}

fn compare(evidence: &Evidence, symptom: Symptom, criteria: Criteria) -> Verdict {
    let tolerance = match symptom {
        Symptom::Failures => criteria.failure_threshold,
        Symptom::SlowCalls => SLOW_CALLS_TOLERANCE,
    };
    let old = evidence.baseline(criteria);
    let new_share = Share::of(evidence.new, symptom);
    let old_share = Share::of(old, symptom);

    let is_over_tolerance = new_share.exceeds(old_share, tolerance);
    // An idle old side gets no more calls, so waiting might never tell a difference from chance.
    let is_beyond_waiting = evidence.is_old_idle || old_share.bad == 0.0;
    if is_over_tolerance && (is_beyond_waiting || z_score(new_share, old_share) >= SIGNIFICANT_Z_SCORE) {
        return Verdict::Worse(symptom);
    }
    if new_share.is_majority() && old_share.is_majority() {
        return Verdict::BothBad(symptom);
    }

    // One bad call among the old side's first three must not excuse the new side.
    let rests_on_few_calls = old.calls < criteria.minimum_calls && new_share.exceeds(Share::NONE, tolerance);
    if is_over_tolerance || rests_on_few_calls { Verdict::Inconclusive(symptom) } else { Verdict::Healthy }
}

/// A share of bad calls, kept as a fraction so that comparisons at a threshold are exact.
#[derive(Clone, Copy)]
struct Share {
    bad: f64,
    /// At least 1.
    calls: f64,
}

impl Share {
    const NONE: Self = Self { bad: 0.0, calls: 1.0 };

    fn of(sample: Sample, symptom: Symptom) -> Self {
        // A step can begin between the report of a call and that of its failure.
        let bad = sample.count(symptom).min(sample.calls);
        Self { bad: bad as f64, calls: sample.calls.max(1) as f64 }
    }

    /// Whether this is more than `points` percentage points above `other`.
    fn exceeds(self, other: Self, points: f64) -> bool {
        100.0 * (self.bad * other.calls - other.bad * self.calls) > points * self.calls * other.calls
    }

    fn is_majority(self) -> bool {
        2.0 * self.bad > self.calls
    }
}

/// The two-proportion z-test: the difference of the shares, in standard errors. They must differ.
fn z_score(new: Share, old: Share) -> f64 {
    let pooled = (new.bad + old.bad) / (new.calls + old.calls);
    let variance = pooled * (1.0 - pooled) * (1.0 / new.calls + 1.0 / old.calls);
    (new.bad / new.calls - old.bad / old.calls) / variance.sqrt()
}

#[cfg(test)]
mod tests {
    use super::Symptom::{Failures, SlowCalls};
    use super::Verdict::*;
    use super::*;

    const CRITERIA: Criteria = Criteria { minimum_calls: 20, failure_threshold: 10.0 };

    fn failing((failures, calls): (u64, u64)) -> Sample {
        Sample { calls, failures, slow: 0 }
    }

    #[test]
    fn failures_are_judged_against_the_old_side() {
        for (new, old, expected) in [
            ((19, 19), (0, 100), TooFewCalls),
            ((2, 20), (0, 100), Healthy),
            ((3, 20), (0, 100), Worse(Failures)),
            ((3, 20), (0, 0), Worse(Failures)),
            ((3, 20), (1, 10_000), Worse(Failures)),
            ((300, 1000), (200, 1000), Healthy),
            ((301, 1000), (200, 1000), Worse(Failures)),
            ((7, 20), (16, 80), Inconclusive(Failures)),
            ((70, 200), (160, 800), Worse(Failures)),
            ((8, 20), (1, 3), Inconclusive(Failures)),
            ((1, 20), (1, 3), Healthy),
            ((20, 20), (80, 80), BothBad(Failures)),
            ((100, 100), (60, 100), Worse(Failures)),
            ((0, 20), (80, 80), Healthy),
            ((u64::MAX, u64::MAX), (0, u64::MAX), Worse(Failures)),
        ] {
            let evidence = Evidence { new: failing(new), old: failing(old), ..Evidence::default() };
            assert_eq!(judge(&evidence, CRITERIA), expected, "{new:?} against {old:?}");
        }
    }

    #[test]
    fn earlier_calls_stand_in_only_for_an_old_side_that_has_too_few() {
        for (old, old_earlier, is_old_idle, expected) in [
            ((0, 0), (300, 1000), true, Healthy),
            ((0, 5), (300, 1000), false, Healthy),
            ((0, 20), (300, 1000), false, Worse(Failures)),
            ((1, 2), (0, 0), true, Worse(Failures)),
            ((0, 0), (3, 20), false, Inconclusive(Failures)),
            ((0, 0), (3, 20), true, Worse(Failures)),
        ] {
            let evidence = Evidence {
                new: failing((30, 100)),
                old: failing(old),
                old_earlier: failing(old_earlier),
                is_old_idle,
            };
            assert_eq!(judge(&evidence, CRITERIA), expected, "{evidence:?}");
        }
    }

    #[test]
    fn slow_calls_are_judged_in_the_same_way() {
        let slow = |slow| Sample { calls: 100, failures: 0, slow };
        for (new, old, expected) in [
            (5, 0, Healthy),
            (6, 0, Worse(SlowCalls)),
            (24, 20, Healthy),
            (28, 20, Inconclusive(SlowCalls)),
            (40, 20, Worse(SlowCalls)),
            (99, 98, BothBad(SlowCalls)),
        ] {
            let evidence = Evidence { new: slow(new), old: slow(old), ..Evidence::default() };
            assert_eq!(judge(&evidence, CRITERIA), expected, "{new} against {old}");
        }

        let evidence = Evidence {
            new: Sample { failures: 90, ..slow(50) },
            old: failing((90, 100)),
            ..Evidence::default()
        };
        assert_eq!(judge(&evidence, CRITERIA), Worse(SlowCalls));
    }
}
