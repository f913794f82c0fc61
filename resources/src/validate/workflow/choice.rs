//! The rules of a Choice's rules.

use std::collections::BTreeMap;

use super::{graph::target, no_unknown_fields, path};
use crate::validate::check::Check;
use crate::{ChoiceCondition, ChoiceRule, WorkflowState};

const OPERATORS: &str =
    "stringEquals, booleanEquals, numericEquals, numericGreaterThan, numericLessThan, isPresent and isNull";

pub(super) fn rules(
    check: &mut Check<'_>,
    field: &str,
    rules: &[ChoiceRule],
    siblings: &BTreeMap<String, WorkflowState>,
) {
    check.that(!rules.is_empty(), field, "must have at least one rule");
    for (index, rule) in rules.iter().enumerate() {
        let field = format!("{field}[{index}]");
        target(check, &format!("{field}.next"), &rule.next, siblings);

        let compounds = count([!rule.and.is_empty(), !rule.or.is_empty(), rule.not.is_some()]);
        if compounds == 0 {
            condition(check, &field, &rule.condition);
            continue;
        }
        no_unknown_fields(check, &field, &rule.condition.extra);
        let has_own_condition = !rule.condition.variable.is_empty() || operator_count(&rule.condition) > 0;
        let holds = compounds == 1 && !has_own_condition;
        check.that(holds, &field, "must have either a condition of its own, or one of `and`, `or` and `not`");

        for (key, conditions) in [("and", &rule.and), ("or", &rule.or)] {
            for (index, each) in conditions.iter().enumerate() {
                condition(check, &format!("{field}.{key}[{index}]"), each);
            }
        }
        if let Some(negated) = &rule.not {
            condition(check, &format!("{field}.not"), negated);
        }
    }
}

fn condition(check: &mut Check<'_>, field: &str, condition: &ChoiceCondition) {
    let at = |key: &str| format!("{field}.{key}");
    no_unknown_fields(check, field, &condition.extra);
    check.required(&at("variable"), &condition.variable);
    path(check, &at("variable"), &condition.variable);
    check.that(operator_count(condition) == 1, field, &format!("must have exactly one of {OPERATORS}"));

    for (key, operand) in [
        ("numericEquals", &condition.numeric_equals),
        ("numericGreaterThan", &condition.numeric_greater_than),
        ("numericLessThan", &condition.numeric_less_than),
    ] {
        if let Some(operand) = operand.as_ref().filter(|operand| ChoiceCondition::quantity(operand).is_none())
        {
            check.fail(&at(key), format!("must be a number such as 5, \"0.5\" or \"500m\", not {operand}"));
        }
    }
}

fn operator_count(condition: &ChoiceCondition) -> usize {
    count([
        condition.string_equals.is_some(),
        condition.boolean_equals.is_some(),
        condition.numeric_equals.is_some(),
        condition.numeric_greater_than.is_some(),
        condition.numeric_less_than.is_some(),
        condition.is_present.is_some(),
        condition.is_null.is_some(),
    ])
}

fn count(flags: impl IntoIterator<Item = bool>) -> usize {
    flags.into_iter().filter(|is_set| *is_set).count()
}
