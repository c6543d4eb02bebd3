//! Starts the person's shell with a prompt that says where it is.
//!
//! A start-up file can set both the prompt and KUBECONFIG, and a shell that then led to another
//! cluster would be dangerous. So both are set again after the person's own files.

use std::{env, fs, path::PathBuf};

use anyhow::Result;
use tokio::process::Command;

use crate::ops::tunnel::Tunnel;

const BASH: &str = r#"[ -f ~/.bashrc ] && . ~/.bashrc
export KUBECONFIG="$PENNANT_SESSION_KUBECONFIG"
__pennant_prompt() { case $PS1 in "$PENNANT_PROMPT"*) ;; *) PS1="$PENNANT_PROMPT $PS1" ;; esac; }
PROMPT_COMMAND="${PROMPT_COMMAND-}
__pennant_prompt"
"#;

const ZSH_ENV: &str = r#"__pennant_folder=$ZDOTDIR
ZDOTDIR=${PENNANT_ZDOTDIR:-$HOME}
[[ -f $ZDOTDIR/.zshenv ]] && source "$ZDOTDIR/.zshenv"
PENNANT_ZDOTDIR=$ZDOTDIR
ZDOTDIR=$__pennant_folder
"#;

const ZSH: &str = r#"ZDOTDIR=$PENNANT_ZDOTDIR
[[ -f $ZDOTDIR/.zshrc ]] && source "$ZDOTDIR/.zshrc"
export KUBECONFIG=$PENNANT_SESSION_KUBECONFIG
__pennant_prompt() { [[ $PS1 == "$PENNANT_PROMPT"* ]] || PS1="$PENNANT_PROMPT $PS1" }
precmd_functions+=(__pennant_prompt)
"#;

const FISH: &str = "set -gx KUBECONFIG $PENNANT_SESSION_KUBECONFIG
functions --copy fish_prompt __pennant_own_prompt
function fish_prompt; set -l own (__pennant_own_prompt | string collect); printf '%s %s' $PENNANT_PROMPT $own; end";

/// `prompt` is made of names and a time, so no shell finds anything to expand in it.
pub fn command(prompt: &str, tunnel: &Tunnel) -> Result<Command> {
    let shell = env::var_os("SHELL").filter(|it| !it.is_empty());
    let shell = PathBuf::from(shell.unwrap_or("/bin/sh".into()));
    let (mut command, folder) = (Command::new(&shell), tunnel.folder.path());
    (command.env("PENNANT_PROMPT", prompt)).env("PENNANT_SESSION_KUBECONFIG", tunnel.kubeconfig());
    match shell.file_name().and_then(|name| name.to_str()) {
        Some("bash") => {
            fs::write(folder.join("bashrc"), BASH)?;
            command.arg("--rcfile").arg(folder.join("bashrc"))
        }
        Some("zsh") => {
            fs::write(folder.join(".zshenv"), ZSH_ENV)?;
            fs::write(folder.join(".zshrc"), ZSH)?;
            let own = env::var_os("ZDOTDIR").unwrap_or_default();
            command.env("PENNANT_ZDOTDIR", own).env("ZDOTDIR", folder)
        }
        Some("fish") => command.args(["--init-command", FISH]),
        _ => command.env("PS1", format!("{prompt} $ ")).env_remove("ENV"),
    };
    Ok(command)
}
