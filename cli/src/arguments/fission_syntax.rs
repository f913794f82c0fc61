//! Rewrites the command lines that Fission's CLI takes and clap would refuse: a switch with a
//! value, and a word that belongs to no flag.

use std::{collections::VecDeque, ffi::OsString};

use clap::{Arg, ArgAction, Command, error::ErrorKind};

use super::values::boolean;

/// Fission's commands, whose scripts may hold stray words. The other commands refuse them.
const FISSION_COMMANDS: [&str; 16] = [
    "alias",
    "archive",
    "canary",
    "check",
    "environment",
    "function",
    "httptrigger",
    "mqtrigger",
    "package",
    "spec",
    "timetrigger",
    "token",
    "topic",
    "version",
    "watch",
    "workflow",
];

/// A command line for clap, and what to tell the user about it.
#[derive(Default)]
pub(crate) struct Rewritten {
    pub(crate) words: Vec<OsString>,
    pub(crate) warnings: Vec<String>,
}

/// `words` starts with the program's name. What this doesn't understand is left for clap to refuse.
pub(crate) fn rewrite(
    mut root: Command,
    words: impl IntoIterator<Item = OsString>,
) -> Result<Rewritten, clap::Error> {
    // This hands the global flags down to the subcommands.
    root.build();
    let mut rewriter = Rewriter {
        command: &root,
        ignores_stray_words: false,
        unread: words.into_iter().collect(),
        switches: Vec::new(),
        output: Rewritten::default(),
    };

    // The first word is the program's name.
    rewriter.copy_word();
    while rewriter.read_next()? == Rewriting::Continue {}

    rewriter.output.words.extend(rewriter.unread);
    Ok(rewriter.output)
}

#[derive(PartialEq)]
enum Rewriting {
    Continue,
    /// The unread words go to clap as they are.
    Stop,
}

/// A switch that the command line has turned on.
struct GivenSwitch<'a> {
    id: &'a clap::Id,
    /// How it was spelt, such as `-f` or `--force`.
    word: OsString,
}

/// The flag that a word names.
struct FlagMatch<'a> {
    flag: &'a Arg,
    /// Whether a value follows the flag's letter in the same word, as in `-ojson`.
    has_attached_value: bool,
}

struct Rewriter<'a> {
    /// The innermost command so far.
    command: &'a Command,
    ignores_stray_words: bool,
    unread: VecDeque<OsString>,
    switches: Vec<GivenSwitch<'a>>,
    output: Rewritten,
}

impl<'a> Rewriter<'a> {
    fn peek(&self) -> Option<String> {
        self.unread.front().map(|word| word.to_string_lossy().into_owned())
    }

    fn copy_word(&mut self) {
        self.output.words.extend(self.unread.pop_front());
    }

    fn drop_word(&mut self) {
        self.unread.pop_front();
    }

    /// Reads a subcommand, a flag with its values, or a stray word.
    fn read_next(&mut self) -> Result<Rewriting, clap::Error> {
        let Some(word) = self.peek() else { return Ok(Rewriting::Stop) };
        if word.starts_with('-') {
            return self.read_flag(&word);
        }
        match self.command.find_subcommand(&word) {
            Some(subcommand) => Ok(self.read_subcommand(subcommand)),
            None => Ok(self.read_stray_word(&word)),
        }
    }

    fn read_subcommand(&mut self, subcommand: &'a Command) -> Rewriting {
        self.ignores_stray_words |= FISSION_COMMANDS.contains(&subcommand.get_name());
        // A word that is ignored here could be meant to narrow what is deleted or sent again.
        self.ignores_stray_words &= !["purge", "redrive", "clear"].contains(&subcommand.get_name());
        self.command = subcommand;
        self.copy_word();

        // `--switch=false` is rewritten by leaving the switch out. Variables can also turn on the
        // switches of `up`, so leaving one of those out might not turn it off.
        if subcommand.get_name() == "up" { Rewriting::Stop } else { Rewriting::Continue }
    }

    fn read_stray_word(&mut self, word: &str) -> Rewriting {
        // Whoever types `spec destroy help` wants nothing destroyed.
        let asks_for_help = word == "help";
        if !self.ignores_stray_words || self.command.has_subcommands() || asks_for_help {
            return Rewriting::Stop;
        }

        let takes_name = self.command.get_arguments().any(|flag| flag.get_long() == Some("name"));
        let hint = if takes_name { "; a name goes after --name" } else { "" };
        self.output.warnings.push(format!("the word {word:?} belongs to no flag, and is ignored{hint}"));
        self.drop_word();
        Rewriting::Continue
    }

    fn read_flag(&mut self, word: &str) -> Result<Rewriting, clap::Error> {
        let (name, value) = match word.split_once('=') {
            Some((name, value)) => (name, Some(value)),
            None => (word, None),
        };
        let Some(FlagMatch { flag, has_attached_value }) = self.find_flag(name) else {
            return Ok(Rewriting::Stop);
        };

        let is_plain_switch = matches!(flag.get_action(), ArgAction::SetTrue);
        match value {
            // A flag that requires `=` is a switch that clap itself lets take a value.
            None if is_plain_switch || flag.is_require_equals_set() => {
                self.switches.push(GivenSwitch { id: flag.get_id(), word: name.into() });
                self.copy_word();
                self.read_word_after_switch(name)?;
            }
            Some(value) if is_plain_switch => return Ok(self.read_switch_with_value(flag, name, value)),
            None if !has_attached_value && flag.get_action().takes_values() => {
                self.copy_word();
                self.copy_values(flag);
            }
            _ => self.copy_word(),
        }
        Ok(Rewriting::Continue)
    }

    /// The flag of `--name`. In a run of letters such as `-Ao`, the first that takes a value, or
    /// else the last.
    fn find_flag(&self, word: &str) -> Option<FlagMatch<'a>> {
        if let Some(long) = word.strip_prefix("--") {
            let has_name = |flag: &&Arg| {
                flag.get_long() == Some(long) || flag.get_all_aliases().unwrap_or_default().contains(&long)
            };
            let flag = self.command.get_arguments().find(has_name)?;
            return Some(FlagMatch { flag, has_attached_value: false });
        }

        let mut letters = word.chars().skip(1).peekable();
        while let Some(letter) = letters.next() {
            let flag = self.command.get_arguments().find(|flag| flag.get_short() == Some(letter))?;
            let is_last_letter = letters.peek().is_none();
            if is_last_letter || flag.get_action().takes_values() {
                return Some(FlagMatch { flag, has_attached_value: !is_last_letter });
            }
        }
        None
    }

    fn copy_values(&mut self, flag: &Arg) {
        let max_values = flag.get_num_args().map_or(1, |count| count.max_values());
        for _ in 0..max_values {
            let Some(word) = self.peek() else { return };
            let looks_like_flag = word.starts_with('-') && word != "-";
            if looks_like_flag && !flag.is_allow_hyphen_values_set() {
                return;
            }
            self.copy_word();
        }
    }

    /// Reads `--switch=true` or `--switch=false`. The last mention of a switch decides.
    fn read_switch_with_value(&mut self, flag: &'a Arg, name: &str, value: &str) -> Rewriting {
        let has_several_letters = !name.starts_with("--") && name.len() > 2;
        if has_several_letters {
            return Rewriting::Stop;
        }
        let Some(is_on) = boolean(value) else { return Rewriting::Stop };

        self.drop_word();
        if is_on {
            self.switches.push(GivenSwitch { id: flag.get_id(), word: name.into() });
            self.output.words.push(name.into());
        } else {
            for earlier in self.switches.iter().filter(|switch| switch.id == flag.get_id()) {
                self.output.words.retain(|word| *word != earlier.word);
            }
        }
        Rewriting::Continue
    }

    /// Fission reads both `--switch true` and `--switch false` as on.
    fn read_word_after_switch(&mut self, name: &str) -> Result<(), clap::Error> {
        let Some(word) = self.peek() else { return Ok(()) };
        match boolean(&word) {
            Some(true) => {
                self.output.warnings.push(format!("{name} needs no value, so the word {word:?} is ignored"));
                self.drop_word();
                Ok(())
            }
            Some(false) => {
                let advice =
                    format!("`{name} {word}` would turn {name} on; write {name}=false to turn it off\n");
                Err(clap::Error::raw(ErrorKind::InvalidValue, advice))
            }
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn rewritten(line: &str) -> Result<(String, usize), clap::Error> {
        let words = std::iter::once("fissile").chain(line.split(' ')).map(OsString::from);
        let Rewritten { words, warnings } = rewrite(crate::commands::Cli::command(), words)?;
        Ok((words[1..].join(" ".as_ref()).into_string().unwrap(), warnings.len()))
    }

    #[test]
    fn values_and_what_clap_must_refuse_are_left_alone() {
        for line in [
            "-n false fn create --name false --src a b false --yolo=false --fns no",
            "fn test --name f -b --local -H a:b -qa=b",
            "fn list -Ao json",
            "fn list -ojson",
            "route update --name r --ingresstls -",
            "spec apply --validation false",
            "spec apply --wait=perhaps",
            "spec destroy help",
            "spec aply now",
            "fn dlq purge resize",
            "fn list --unknown word",
            "secret create --name s --from-literal a=1 b=2",
            "completion bash",
            "up --no-sandbox=false",
        ] {
            assert_eq!(rewritten(line).unwrap(), (line.to_owned(), 0));
        }
    }

    #[test]
    fn switches_take_values_and_stray_words_go() {
        for (line, expected, warnings) in [
            ("fn delete --ignorenotfound true --name f", "fn delete --ignorenotfound --name f", 1),
            ("--local True fn list -A 1", "--local fn list -A", 2),
            ("tt create nightly --cron @daily job", "tt create --cron @daily", 2),
            ("fn list -ojson more", "fn list -ojson", 1),
            ("spec apply --wait=true --delete=false", "spec apply --wait", 0),
            ("pkg delete -f --name p --force=0", "pkg delete --name p", 0),
        ] {
            assert_eq!(rewritten(line).unwrap(), (expected.to_owned(), warnings));
        }
    }

    #[test]
    fn a_switch_before_a_word_for_off_is_refused() {
        for line in ["spec apply --delete false", "spec destroy -f no", "env update --keeparchive 0"] {
            assert!(rewritten(line).unwrap_err().to_string().contains("=false"), "{line}");
        }
    }
}
