//! Settings from flags, `ZARRGATE_*` variables and a TOML file, in that order of precedence.
//!
//! The file's values become the defaults of the flags, so every setting is declared, parsed and checked in one place.

use std::path::{Path, PathBuf};

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Args, CommandFactory, FromArgMatches};
use toml::{Table, Value};

use super::Cli;
use crate::catalog::{EngineOptions, SourceOptions, Spec};
use crate::error::{Error, Result, listed};
use crate::source::Location;

/// In the file, these count from the file's own folder.
const PATH_KEYS: [&str; 5] = ["sources", "cache_dir", "allow", "base", "grid"];

#[derive(Default)]
pub(super) struct Layers {
    path: PathBuf,
    settings: Table,
    datasets: Vec<(String, Table)>,
}

fn keys_of(command: &clap::Command) -> Vec<String> {
    command.get_arguments().map(|arg| arg.get_id().to_string()).filter(|key| key != "config").collect()
}

fn keys_of_options<T: Args>() -> Vec<String> {
    keys_of(&T::augment_args(clap::Command::new("")))
}

impl Layers {
    /// Reads the file that the command line or the environment names, if any.
    pub fn read() -> Result<Self> {
        let matches = Self::default().command(None)?.get_matches();
        let Some(path) = matches.subcommand().and_then(|(_, matches)| matches.try_get_one::<PathBuf>("config").ok()?)
        else {
            return Ok(Self::default());
        };
        let invalid = |why: &dyn std::fmt::Display| {
            Error::request(format!("the configuration {} cannot be used: {why}", path.display()))
        };
        let text = std::fs::read_to_string(path).map_err(|error| invalid(&error))?;
        // The parser's own display would quote the line, which may hold a token.
        let parsed = text.parse::<Table>().map_err(|error| {
            let line = error
                .span()
                .map_or(0, |span| text.as_bytes()[..span.start.min(text.len())].split(|&byte| byte == b'\n').count());
            invalid(&format!("line {line}: {}", error.message()))
        });
        let mut settings = normalised(parsed?).map_err(|why| invalid(&why))?;
        let datasets = match settings.remove("datasets") {
            None => Vec::new(),
            Some(Value::Table(tables)) => {
                let table = |(id, table): (String, Value)| {
                    table
                        .try_into()
                        .map_err(|_| format!("datasets.{id} must be a table"))
                        .and_then(normalised)
                        .map(|table| (id, table))
                };
                tables.into_iter().map(table).collect::<Result<_, _>>().map_err(|why| invalid(&why))?
            }
            Some(_) => return Err(invalid(&"write each dataset as a [datasets.NAME] table")),
        };
        let for_datasets = [keys_of_options::<SourceOptions>(), vec!["sources".into()]].concat();
        let for_server =
            [keys_of_options::<super::serve::Args>(), vec!["log_format".into(), "datasets".into()]].concat();
        for (table, known) in
            datasets.iter().map(|dataset| (&dataset.1, &for_datasets)).chain([(&settings, &for_server)])
        {
            if let Some(key) = table.keys().find(|key| !known.contains(key)) {
                return Err(invalid(&format!("there is no key {key:?} here; the keys are {}", listed(known))));
            }
        }
        Ok(Self { path: path.clone(), settings, datasets })
    }

    /// The command line, with the file's values for `dataset` or for the server as its defaults.
    pub fn matches(&self, dataset: Option<&Table>) -> Result<ArgMatches> {
        self.command(dataset)?.try_get_matches().map_err(|error| {
            let first_line =
                error.to_string().lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned();
            Error::request(format!("the configuration {} cannot be used: {first_line}", self.path.display()))
        })
    }

    fn command(&self, dataset: Option<&Table>) -> Result<clap::Command> {
        let mut values = std::collections::HashMap::new();
        for (key, value) in
            self.settings.iter().chain(dataset.into_iter().flatten().filter(|entry| entry.0 != "sources"))
        {
            values.insert(key.clone(), self.texts(key, value)?);
        }
        // A variable meant for the server must not narrow what other commands read or write.
        let everywhere =
            [keys_of_options::<EngineOptions>(), ["allow", "bind", "config", "log_format"].map(String::from).to_vec()]
                .concat();
        let layered = |mut arg: Arg, serves: bool| {
            let key = arg.get_id().to_string();
            if (serves || everywhere.contains(&key)) && !arg.is_positional() {
                arg = arg.env(format!("ZARRGATE_{}", key.to_uppercase())).hide_env_values(true);
            }
            if matches!(arg.get_action(), ArgAction::SetTrue) {
                arg = arg.value_parser(BoolishValueParser::new());
            }
            match values.get(&key) {
                Some(texts) if texts.len() > 1 && matches!(arg.get_action(), ArgAction::Set | ArgAction::SetTrue) => {
                    arg.default_value(texts.join(" and "))
                }
                Some(texts) => arg.default_values(texts.clone()),
                None => arg,
            }
        };
        Ok(Cli::command().mut_args(|arg| layered(arg, false)).mut_subcommands(|command| {
            let serves = command.get_name() == "serve";
            command.allow_negative_numbers(true).mut_args(|arg| layered(arg, serves))
        }))
    }

    /// A value as it would be typed on the command line.
    fn texts(&self, key: &str, value: &Value) -> Result<Vec<String>> {
        let text = match value {
            Value::Array(items) if items.is_empty() && key == "token" => {
                return Err(Error::request(format!(
                    "in {}, token is empty; give one, or leave it out to serve without tokens",
                    self.path.display()
                )));
            }
            Value::Array(items) => {
                return Ok(items.iter().map(|item| self.texts(key, item)).collect::<Result<Vec<_>>>()?.concat());
            }
            Value::Table(_) => {
                return Err(Error::request(format!(
                    "in {}, {key} must be a value or a list, not a table",
                    self.path.display()
                )));
            }
            Value::Boolean(on) if key == "watch" => {
                return Ok(on.then(|| super::serve::WATCH_INTERVAL.into()).into_iter().collect());
            }
            Value::String(text) => text.clone(),
            Value::Datetime(date) => date.to_string(),
            other => other.to_string(),
        };
        let beside_file = |text: &str| {
            if Location::has_scheme(text) {
                text.into()
            } else {
                self.path.parent().unwrap_or(Path::new("")).join(text).to_string_lossy().into_owned()
            }
        };
        Ok(vec![match text.split_once('=') {
            Some((old, new)) if key == "remap" => format!("{old}={}", beside_file(new)),
            Some((name, source)) if key == "sources" && !name.contains('/') => {
                format!("{name}={}", beside_file(source))
            }
            _ if PATH_KEYS.contains(&key) => beside_file(&text),
            _ => text,
        }])
    }

    /// The datasets of the file's `[datasets.NAME]` tables.
    pub fn specs(&self) -> Result<Vec<Spec>> {
        let spec = |(id, table): &(String, Table)| {
            let sources = table
                .get("sources")
                .map(|sources| self.texts("base", sources))
                .transpose()?
                .filter(|sources| !sources.is_empty());
            let sources = sources.ok_or_else(|| {
                Error::request(format!("in {}, datasets.{id} needs sources = [...]", self.path.display()))
            })?;
            let matches = self.matches(Some(table))?;
            let options = SourceOptions::from_arg_matches(matches.subcommand().map_or(&matches, |found| found.1));
            Spec::named(id, sources, &options.map_err(|error| Error::request(error.to_string()))?)
        };
        self.datasets.iter().map(spec).collect()
    }
}

/// Keys may be spelled as the flags are, and in any letter case.
fn normalised(table: Table) -> Result<Table, String> {
    table.into_iter().try_fold(Table::new(), |mut table, (key, value)| {
        let repeated = table.insert(key.to_lowercase().replace('-', "_"), value).is_some();
        if repeated { Err(format!("{key} is given twice")) } else { Ok(table) }
    })
}
