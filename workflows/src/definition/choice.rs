//! The rules of a Choice.

use std::cmp::Ordering;

use fissile_documents::{Decimal, Json, Path};
use fissile_resources::{ChoiceCondition, ChoiceRule};

use super::StateId;

pub(crate) struct Rule {
    test: Test,
    pub(crate) next: StateId,
}

enum Test {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Not(Condition),
}

struct Condition {
    variable: Path,
    operator: Operator,
}

enum Operator {
    Equals(Json),
    /// The value is a number, and is in this order with the operand.
    Compares(Ordering, Decimal),
    IsPresent(bool),
    IsNull(bool),
}

impl Rule {
    pub(super) fn compile(rule: &ChoiceRule, next: StateId) -> Result<Self, String> {
        let each = |list: &[ChoiceCondition]| list.iter().map(Condition::compile).collect::<Result<_, _>>();
        let test = if let Some(condition) = &rule.not {
            Test::Not(Condition::compile(condition)?)
        } else if !rule.or.is_empty() {
            Test::Any(each(&rule.or)?)
        } else if !rule.and.is_empty() {
            Test::All(each(&rule.and)?)
        } else {
            Test::All(vec![Condition::compile(&rule.condition)?])
        };
        Ok(Self { test, next })
    }

    pub(crate) fn holds(&self, document: &Json) -> bool {
        match &self.test {
            Test::All(conditions) => conditions.iter().all(|condition| condition.holds(document)),
            Test::Any(conditions) => conditions.iter().any(|condition| condition.holds(document)),
            Test::Not(condition) => !condition.holds(document),
        }
    }
}

impl Condition {
    fn compile(condition: &ChoiceCondition) -> Result<Self, String> {
        let compares = |order, operand: &Option<_>| {
            Some(Operator::Compares(order, ChoiceCondition::quantity(operand.as_ref()?)?))
        };
        let operators = [
            condition.string_equals.as_deref().map(|text| Operator::Equals(text.into())),
            condition.boolean_equals.map(|value| Operator::Equals(value.into())),
            compares(Ordering::Equal, &condition.numeric_equals),
            compares(Ordering::Greater, &condition.numeric_greater_than),
            compares(Ordering::Less, &condition.numeric_less_than),
            condition.is_present.map(Operator::IsPresent),
            condition.is_null.map(Operator::IsNull),
        ];
        Ok(Self {
            variable: condition.variable.parse::<Path>().map_err(|error| error.to_string())?,
            operator: operators.into_iter().flatten().next().ok_or("a condition has no operator")?,
        })
    }

    fn holds(&self, document: &Json) -> bool {
        let value = self.variable.first(document);
        match &self.operator {
            Operator::Equals(operand) => value == Some(operand),
            Operator::Compares(order, operand) => {
                value.and_then(Json::as_decimal).is_some_and(|number| number.cmp(operand) == *order)
            }
            Operator::IsPresent(expected) => value.is_some() == *expected,
            Operator::IsNull(expected) => value.is_some_and(Json::is_null) == *expected,
        }
    }
}
