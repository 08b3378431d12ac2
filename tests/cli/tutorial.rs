//! A reader who follows `docs/tutorial.md` sees what it shows.

use std::{env, fs, iter, path::Path};

use nix::sys::signal::Signal;
use regex_lite::Regex;
use tempfile::TempDir;

use crate::{
    server::Server,
    shell::{finish, rowlock, without_settings},
};

const TUTORIAL: &str = include_str!("../../docs/tutorial.md");

/// The page's code blocks in one language.
fn blocks(language: &str) -> Vec<&'static str> {
    let opening = format!("```{language}\n");
    TUTORIAL.split(&opening).skip(1).map(|rest| rest.split_once("```").unwrap().0).collect()
}

/// A script that prints each command of the transcript, and then runs it.
fn replay(transcript: &str) -> String {
    let commands = transcript.lines().filter_map(|line| line.strip_prefix("$ "));
    let steps = commands.map(|command| format!("cat <<'END'\n$ {command}\nEND\n{command}\n"));
    iter::once("exec 2>&1\n".to_owned()).chain(steps).collect()
}

/// The transcript without the times and fences, which differ from run to run.
fn steady(transcript: &str) -> String {
    let varying = Regex::new(r"(fence|for|locked) +\d[\d.]* ?(ms|s)?").unwrap();
    varying.replace_all(transcript, "$1 *").into_owned()
}

#[tokio::test]
async fn the_tutorial_prints_what_it_shows() {
    let [serve, service] = blocks("sh")[..] else { panic!("a block of the page is not run") };
    let shown = blocks("console").concat();
    // PostgreSQL's own account must be able to enter it, in case the tests run as root.
    let folder = TempDir::with_prefix_in("rowlock tutorial ", "/tmp").unwrap();
    fs::write(folder.path().join("orders.sh"), service).unwrap();

    let mut first_terminal = rowlock(serve.strip_prefix("rowlock ").unwrap());
    first_terminal.current_dir(&folder).env("ROWLOCK_LISTEN", "127.0.0.1:0");
    let mut server = Server::spawn(first_terminal).await.unwrap();

    let installed = Path::new(env!("CARGO_BIN_EXE_rowlock")).parent().unwrap();
    let path = format!("{}:{}", installed.display(), env::var("PATH").unwrap());
    let mut second_terminal = without_settings("sh");
    second_terminal.args(["-c", &replay(&shown)]).current_dir(&folder);
    second_terminal.env("PATH", path).env("ROWLOCK_SERVER", server.url());
    let printed = finish(&mut second_terminal).await.exits(0).out;

    server.signal(Signal::SIGINT);
    assert!(server.exited().await.success());
    assert_eq!(steady(&printed), steady(&shown), "it printed:\n{printed}");
}
