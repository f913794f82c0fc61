//! Chooses the revision that a rollback restores. Nothing here reads or writes the store.

use anyhow::{Context as _, Result, ensure};
use fissile_resources::{Function, FunctionRevision, FunctionRevisionSpec, Package, Resource};

use crate::commands::function::revisions::changes;

/// A function as it is now, and its revisions.
pub(super) struct History<'a> {
    pub(super) function: &'a Function,
    pub(super) package: Option<&'a Package>,
    /// The oldest first. The last one serves.
    pub(super) revisions: &'a [FunctionRevision],
}

impl<'a> History<'a> {
    /// The revision with this sequence number or, without one, the one to go back to.
    pub(super) fn target(&self, requested: Option<i64>) -> Result<&'a FunctionRevision> {
        let name = self.function.name();
        let serving =
            self.revisions.last().with_context(|| format!("function '{name}' has no revisions yet"))?;
        let serving = &serving.spec;

        let sequence = match requested {
            Some(sequence) => sequence,
            None => self.default_sequence(serving),
        };
        let newest = serving.sequence;
        ensure!(sequence >= 1, "function '{name}' has no earlier revision to roll back to");
        ensure!(sequence <= newest, "function '{name}' has no revision {sequence}; its newest is {newest}");
        self.find(sequence).with_context(|| {
            format!(
                "revision {sequence} of function '{name}' is no longer kept; \
                 `fissile function revisions --name {name}` lists those that are"
            )
        })
    }

    fn default_sequence(&self, serving: &FunctionRevisionSpec) -> i64 {
        if self.is_present(serving) {
            return original_sequence(serving) - 1;
        }
        match self.unfinished_rollback() {
            // The revision that still serves is the one that the user wants to get away from.
            Some(sequence) => sequence - 1,
            None => serving.sequence,
        }
    }

    /// The revision that the function has been set back to, if it hasn't been changed since.
    fn unfinished_rollback(&self) -> Option<i64> {
        let (sequence, _) = self.function.annotation(Function::RESTORES)?.split_once('/')?;
        let sequence = sequence.parse().ok()?;
        let mut specs = self.revisions.iter().map(|revision| &revision.spec);
        specs.any(|spec| original_sequence(spec) == sequence && self.is_present(spec)).then_some(sequence)
    }

    fn find(&self, sequence: i64) -> Option<&'a FunctionRevision> {
        self.revisions.iter().find(|revision| revision.spec.sequence == sequence)
    }

    /// Whether the function's present spec and code are this revision's.
    fn is_present(&self, revision: &FunctionRevisionSpec) -> bool {
        let present = FunctionRevisionSpec {
            snapshot: self.function.spec.clone(),
            annotations: self.function.setting_annotations(),
            package: self.package.map(|package| package.spec.clone()),
            ..FunctionRevisionSpec::default()
        };
        let is_built = self.package.is_none_or(|package| package.build_status().is_runnable());
        is_built && changes(revision, &present).is_empty()
    }
}

/// The sequence number under which this code and spec first served.
pub(super) fn original_sequence(revision: &FunctionRevisionSpec) -> i64 {
    if revision.restores != 0 { revision.restores } else { revision.sequence }
}

#[cfg(test)]
mod tests {
    use fissile_resources::{Archive, PackageSpec};

    use super::*;
    use crate::objects::deploy_marks::annotate;

    fn package_spec(code: &str) -> PackageSpec {
        PackageSpec { deployment: Archive::from_literal(code.as_bytes()), ..PackageSpec::default() }
    }

    /// `revisions` has the sequence number, the one restored and the code of each.
    fn target(
        revisions: &[(i64, i64, &str)],
        present_code: &str,
        restores: &str,
        requested: Option<i64>,
    ) -> Result<i64, String> {
        let revision = |&(sequence, restores, code): &(i64, i64, &str)| {
            let package = Some(package_spec(code));
            let spec =
                FunctionRevisionSpec { sequence, restores, package, ..FunctionRevisionSpec::default() };
            FunctionRevision { spec, ..FunctionRevision::default() }
        };
        let revisions: Vec<_> = revisions.iter().map(revision).collect();
        let mut function = Function::named("default", "f");
        annotate(&mut function, Function::RESTORES, restores.into());
        let package = Package { spec: package_spec(present_code), ..Package::default() };

        let history = History { function: &function, package: Some(&package), revisions: &revisions };
        history.target(requested).map(|spec| spec.spec.sequence).map_err(|error| error.to_string())
    }

    const THREE: [(i64, i64, &str); 3] = [(1, 0, "a"), (2, 0, "b"), (3, 0, "bad")];

    #[test]
    fn each_rollback_goes_further_back_even_while_the_last_is_loading() {
        assert_eq!(target(&THREE, "bad", "", None), Ok(2));
        assert_eq!(target(&THREE, "b", "2/x", None), Ok(1));
        assert_eq!(target(&[THREE[0], THREE[1], THREE[2], (4, 2, "b")], "b", "2/x", None), Ok(1));
    }

    #[test]
    fn an_update_that_does_not_serve_is_undone() {
        assert_eq!(target(&THREE, "broken", "", None), Ok(3));
        assert_eq!(target(&THREE, "broken", "2/x", None), Ok(3));
    }

    #[test]
    fn a_revision_that_is_not_there_is_explained() {
        assert!(target(&[], "a", "", None).unwrap_err().contains("no revisions yet"));
        assert!(target(&THREE[..1], "a", "", None).unwrap_err().contains("no earlier revision"));
        assert!(target(&THREE[2..], "bad", "", None).unwrap_err().contains("no longer kept"));
        assert!(target(&THREE, "bad", "", Some(4)).unwrap_err().contains("its newest is 3"));
    }
}
