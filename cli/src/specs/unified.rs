//! Compares two texts line by line, in the format of `diff -u`.

use std::ops::Range;

use diff::Result::{Both, Left, Right};

const CONTEXT_LINES: usize = 3;
/// The comparison fills a table with a cell for each pair of lines between the first and the last change.
/// Past this size, all those lines are shown as replaced.
const MAX_TABLE_CELLS: usize = 16_000_000;

const KEPT: char = ' ';
const REMOVED: char = '-';
const ADDED: char = '+';

struct Line<'a> {
    sign: char,
    text: &'a str,
}

/// The lines of each hunk, after its `@@` header. Equal texts have none.
pub(super) fn hunks(before: &str, after: &str) -> Vec<String> {
    let lines = compare(&before.lines().collect::<Vec<_>>(), &after.lines().collect::<Vec<_>>());

    let mut output = Vec::new();
    let mut old_position = 0;
    let mut new_position = 0;
    let mut previous_end = 0;
    for range in hunk_ranges(&lines) {
        // Both texts have the lines between two hunks.
        old_position += range.start - previous_end;
        new_position += range.start - previous_end;
        previous_end = range.end;

        let hunk = &lines[range];
        let old_count = hunk.iter().filter(|line| line.sign != ADDED).count();
        let new_count = hunk.iter().filter(|line| line.sign != REMOVED).count();
        output.push(format!("@@ -{} +{} @@", span(old_position, old_count), span(new_position, new_count)));
        output.extend(hunk.iter().map(|Line { sign, text }| format!("{sign}{text}")));
        old_position += old_count;
        new_position += new_count;
    }
    output
}

fn compare<'a>(old: &[&'a str], new: &[&'a str]) -> Vec<Line<'a>> {
    let start = old.iter().zip(new).take_while(|(old, new)| old == new).count();
    let from_the_end = old[start..].iter().rev().zip(new[start..].iter().rev());
    let end_length = from_the_end.take_while(|(old, new)| old == new).count();
    let (old_middle, end) = old[start..].split_at(old.len() - start - end_length);
    let new_middle = &new[start..new.len() - end_length];

    let mut lines: Vec<_> = signed(KEPT, &old[..start]).collect();
    if old_middle.len().saturating_mul(new_middle.len()) > MAX_TABLE_CELLS {
        lines.extend(signed(REMOVED, old_middle));
        lines.extend(signed(ADDED, new_middle));
    } else {
        lines.extend(diff::slice(old_middle, new_middle).into_iter().map(|line| match line {
            Left(&text) => Line { sign: REMOVED, text },
            Right(&text) => Line { sign: ADDED, text },
            Both(&text, _) => Line { sign: KEPT, text },
        }));
    }
    lines.extend(signed(KEPT, end));
    lines
}

fn signed<'a>(sign: char, texts: &[&'a str]) -> impl Iterator<Item = Line<'a>> {
    texts.iter().map(move |&text| Line { sign, text })
}

/// The changed lines with their context. Ranges that touch are joined.
fn hunk_ranges(lines: &[Line]) -> Vec<Range<usize>> {
    let mut ranges: Vec<Range<usize>> = Vec::new();
    for (index, _) in lines.iter().enumerate().filter(|(_, line)| line.sign != KEPT) {
        let start = index.saturating_sub(CONTEXT_LINES);
        let end = lines.len().min(index + 1 + CONTEXT_LINES);
        match ranges.last_mut() {
            Some(last) if last.end >= start => last.end = end,
            _ => ranges.push(start..end),
        }
    }
    ranges
}

/// Lines count from 1, and an empty span names the line before it.
fn span(lines_before: usize, count: usize) -> String {
    let first = if count == 0 { lines_before } else { lines_before + 1 };
    format!("{first},{count}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diff_of(before: &str, after: &str) -> String {
        let as_lines =
            |letters: &str| letters.chars().map(|letter| format!("{letter}\n")).collect::<String>();
        hunks(&as_lines(before), &as_lines(after)).join("|")
    }

    #[test]
    fn hunks_have_context_and_line_numbers() {
        assert_eq!(diff_of("abc", "abc"), "");
        assert_eq!(diff_of("", "ab"), "@@ -0,0 +1,2 @@|+a|+b");
        assert_eq!(diff_of("aa", "a"), "@@ -1,2 +1,1 @@| a|-a");
        assert_eq!(diff_of("abcd", "XbcY"), "@@ -1,4 +1,4 @@|-a|+X| b| c|-d|+Y");
        assert_eq!(
            diff_of("abcdefghijklmn", "aXbcdefghijkmn"),
            "@@ -1,4 +1,5 @@| a|+X| b| c| d|@@ -9,6 +10,5 @@| i| j| k|-l| m| n"
        );
    }

    #[test]
    fn a_long_text_that_differs_at_both_ends_is_shown_as_replaced() {
        let middle = "line\n".repeat(50_000);
        let lines = hunks(&format!("a\n{middle}b\n"), &format!("c\n{middle}d\n"));
        assert_eq!(lines[0], "@@ -1,50002 +1,50002 @@");
        assert_eq!(lines.len(), 1 + 2 * 50_002);
    }
}
