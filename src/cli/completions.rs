//! `lowtide completions`.

use std::path::PathBuf;

use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::output::print;
use super::{Answer, Cli, Stop};

#[derive(Args)]
#[command(after_help = "\
Examples:
  lowtide completions bash > lowtide       # for ~/.local/share/bash-completion/completions
  lowtide completions zsh > _lowtide       # for a folder on $fpath
  lowtide completions fish > lowtide.fish  # for ~/.config/fish/completions")]
pub struct Completions {
    /// The shell to write it for
    shell: Shell,
}

impl Completions {
    pub(super) fn run(self) -> Result<Answer, Stop> {
        // A binary with plugins linked in has a name of its own.
        let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
        let name = program
            .file_stem()
            .map_or("lowtide".into(), |name| name.to_string_lossy());
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), name, &mut script);
        print(&String::from_utf8_lossy(&script))?;
        Ok(Answer::Yes)
    }
}
