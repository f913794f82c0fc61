//! The rules of a reference to a function.

use super::check::Check;
use crate::FunctionReference;

pub(super) fn function_ref(check: &mut Check<'_>, reference: &FunctionReference, types: &[&str]) {
    function_ref_at(check, "spec.functionref", reference, types);
}

pub(super) fn function_ref_at(
    check: &mut Check<'_>,
    field: &str,
    reference: &FunctionReference,
    types: &[&str],
) {
    let at = |key| format!("{field}.{key}");
    check.one_of(&at("type"), &reference.type_, types);
    let pins = [&reference.alias, &reference.version].iter().filter(|pin| !pin.is_empty()).count();
    let holds = pins <= usize::from(!reference.is_weighted() && !reference.is_workflow());
    check.that(holds, field, "may have alias or version, not both, and only with type name");
    for (key, pin) in [("alias", &reference.alias), ("version", &reference.version)] {
        if !pin.is_empty() {
            check.subdomain(&at(key), pin);
        }
    }
    if !reference.is_weighted() {
        return check.name(&at("name"), &reference.name);
    }
    let field = &at("functionweights");
    for (name, weight) in &reference.weights {
        check.name(field, name);
        check.between(&format!("{field}.{name}"), *weight, 0, i32::MAX.into());
    }
    check.that(reference.weights.values().any(|weight| *weight > 0), field, "needs a weight above 0");
}
