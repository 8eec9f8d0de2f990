//! Sets of a call's arguments, and the comparisons of libseccomp that select exactly them.
//!
//! libseccomp compares all 64 bits of a register, and a rule may compare each argument only once. A policy
//! compares the bits that the kernel uses, any number of times. So a condition is rewritten as alternatives
//! of masked equalities, which ignore the other bits and can be merged.
//!
//! libseccomp 2.5 also takes some rules for redundant that are not, if a call's rules compare different
//! arguments or mix operators. So all the rules of one call have one [`Shape`].

use std::collections::BTreeSet;

use super::{Comparison, MASKED_EQUAL, operator_name};
use crate::policy::{Condition, Operator};

/// The most rules that are written for one call and one action.
const MAX_RULES: usize = 1024;

/// The arguments for which all the conditions of some alternative hold.
///
/// Operations give `None` if the result needs more than [`MAX_RULES`].
#[derive(Default)]
pub struct Region(Vec<Vec<Condition>>);

/// What the rules of one call have in common.
pub struct Shape {
    /// The arguments that each of them compares.
    args: BTreeSet<usize>,
    /// There is only one alternative, so a 64-bit argument can keep its own operator.
    is_single: bool,
}

/// The values for which `value & mask == bits`.
#[derive(Clone, Copy)]
struct Pattern {
    mask: u64,
    bits: u64,
}

impl Region {
    pub fn of(all: &[Condition]) -> Self {
        Self(vec![all.to_vec()])
    }

    pub fn add(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Takes out the arguments for which all of `excluded` hold.
    pub fn without(self, excluded: &[Condition]) -> Option<Self> {
        let mut rest = Vec::new();
        for all in self.0 {
            if is_impossible(&[&all, excluded].concat()) {
                rest.push(all);
            } else {
                let escapes = excluded.iter().map(|condition| [&all[..], &[negated(*condition)]].concat());
                rest.extend(escapes.filter(|all| !is_impossible(all)));
            }
        }
        within_limit(rest).map(Self)
    }

    /// The comparisons of each rule.
    pub fn to_rules(&self, shape: &Shape) -> Option<Vec<Vec<Comparison>>> {
        if self.0.iter().any(Vec::is_empty) {
            return Some(vec![Vec::new()]);
        }
        self.0.iter().try_fold(Vec::new(), |mut rules, all| {
            rules.extend(shape.rules_for(all)?);
            rules.sort();
            rules.dedup();
            within_limit(rules)
        })
    }
}

impl Shape {
    pub fn of<'a>(regions: impl Iterator<Item = &'a Region>) -> Self {
        let alternatives: Vec<_> = regions.flat_map(|region| &region.0).collect();
        let args = alternatives.iter().copied().flatten().map(|condition| condition.arg).collect();
        Self { args, is_single: alternatives.len() == 1 }
    }

    fn rules_for(&self, all: &[Condition]) -> Option<Vec<Vec<Comparison>>> {
        self.args.iter().try_fold(vec![Vec::new()], |rules, &index| {
            let choices = self.comparisons_for(all, index)?;
            let extended = rules.iter().flat_map(|rule| {
                choices.iter().map(move |choice| rule.iter().chain([choice]).cloned().collect())
            });
            within_limit(extended.take(MAX_RULES + 1).collect())
        })
    }

    /// The alternatives for one argument.
    fn comparisons_for(&self, all: &[Condition], index: usize) -> Option<Vec<Comparison>> {
        let own: Vec<_> = all.iter().filter(|condition| condition.arg == index).collect();
        if self.is_single
            && let [&Condition { mask: u64::MAX, operator, value, .. }] = own[..]
        {
            return Some(vec![Comparison { index, value, value_two: 0, op: operator_name(operator).into() }]);
        }
        let patterns = match patterns_for(all, index)? {
            // libseccomp would leave out a comparison of no bits, so "any" is written as "even or odd".
            any if matches!(any[..], [Pattern { mask: 0, .. }]) => {
                [0, 1].map(|bits| Pattern { mask: 1, bits }).into()
            }
            some => some,
        };
        let masked = |Pattern { mask, bits }| Comparison {
            index,
            value: mask,
            value_two: bits,
            op: MASKED_EQUAL.into(),
        };
        Some(patterns.into_iter().map(masked).collect())
    }
}

fn within_limit<T>(items: Vec<T>) -> Option<Vec<T>> {
    (items.len() <= MAX_RULES).then_some(items)
}

fn is_impossible(all: &[Condition]) -> bool {
    all.iter().any(|condition| patterns_for(all, condition.arg).is_some_and(|any| any.is_empty()))
}

/// The values of one argument that meet all its conditions.
fn patterns_for(all: &[Condition], index: usize) -> Option<Vec<Pattern>> {
    let anything = vec![Pattern { mask: 0, bits: 0 }];
    all.iter().filter(|condition| condition.arg == index).try_fold(anything, |so_far, condition| {
        let next = patterns(*condition);
        within_limit(so_far.iter().flat_map(|a| next.iter().filter_map(|b| a.and(*b))).collect())
    })
}

/// Disjoint patterns. A number is less or greater than another by the highest bit in which they differ.
fn patterns(Condition { mask, operator, value, .. }: Condition) -> Vec<Pattern> {
    use Operator::*;
    let differing_first_at = |shift: u32| {
        let (bit, from_bit_up) = (1 << shift, u64::MAX << shift);
        let wanted = match value & bit {
            0 => matches!(operator, NotEqual | Greater | GreaterOrEqual),
            _ => matches!(operator, NotEqual | Less | LessOrEqual),
        };
        wanted.then_some(Pattern { mask: mask & from_bit_up, bits: (value ^ bit) & from_bit_up })
    };
    let equal =
        matches!(operator, Equal | LessOrEqual | GreaterOrEqual).then_some(Pattern { mask, bits: value });
    (0..64).filter_map(differing_first_at).chain(equal).filter(|pattern| pattern.bits & !mask == 0).collect()
}

impl Pattern {
    fn and(self, other: Self) -> Option<Self> {
        let agree = (self.bits ^ other.bits) & self.mask & other.mask == 0;
        agree.then_some(Self { mask: self.mask | other.mask, bits: self.bits | other.bits })
    }
}

fn negated(condition: Condition) -> Condition {
    let operator = match condition.operator {
        Operator::Equal => Operator::NotEqual,
        Operator::NotEqual => Operator::Equal,
        Operator::Less => Operator::GreaterOrEqual,
        Operator::GreaterOrEqual => Operator::Less,
        Operator::Greater => Operator::LessOrEqual,
        Operator::LessOrEqual => Operator::Greater,
    };
    Condition { operator, ..condition }
}
