//! The status socket. Whoever connects gets the status as JSON, and sends nothing.

use std::convert::Infallible;
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::OptionFuture;
use itertools::Itertools;
use nix::sys::stat::{Mode, fchmod};
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::time::timeout;

use super::document::FORMAT;
use super::question_socket::{self, Answerer};
use super::{DaemonStatus, StatusStore};
use crate::config::Config;

const FILE_NAME: &str = "status.sock";
const SOCKET_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 512 << 20;

/// Serves the status and, if there is an `answerer`, the socket for questions beside it.
pub(super) async fn serve(
    dir: PathBuf,
    store: &StatusStore,
    answerer: Option<&Answerer>,
    config: &watch::Receiver<Config>,
    listening: &dyn Fn(),
) -> Result<Infallible> {
    let (path, question_path) = (dir.join(FILE_NAME), dir.join(question_socket::FILE_NAME));
    let advice = |path: &Path| {
        format!("cannot listen at {}; set state_dir to a directory of this user", path.display())
    };
    loop {
        let listener = listen(&dir, &path).await.with_context(|| advice(&path))?;
        let (mut config, mut questions) = (config.clone(), None);
        if let Some(answerer) = answerer {
            question_socket::save_config(&dir, &mut config);
            let listener = listen(&dir, &question_path).await.with_context(|| advice(&question_path))?;
            questions = Some(question_socket::serve(listener, &dir, answerer, config));
        }
        listening();
        // The directory may be cleared under it.
        let is_in_place = || path.exists() && (answerer.is_none() || question_path.exists());
        tokio::select! {
            ended = give_status(&listener, store, is_in_place) => ended.with_context(|| advice(&path))?,
            Some(Err(error)) = OptionFuture::from(questions) => return Err(error.context(advice(&question_path))),
        }
    }
}

async fn give_status(listener: &UnixListener, store: &StatusStore, goes_on: impl Fn() -> bool) -> Result<()> {
    while goes_on() {
        let Ok(accepted) = timeout(SOCKET_TIMEOUT, listener.accept()).await else { continue };
        let (mut stream, _) = accepted?;
        let document = serde_json::to_vec(&store.status())?;
        tokio::spawn(async move { timeout(SOCKET_TIMEOUT, stream.write_all(&document)).await });
    }
    Ok(())
}

async fn listen(dir: &Path, path: &Path) -> Result<UnixListener> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    if fs::symlink_metadata(path).is_ok_and(|found| found.file_type().is_socket()) {
        match UnixStream::connect(path).await {
            Ok(_) => bail!("another daemon answers there"),
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(error) => return Err(error.into()),
        }
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM.nonblocking(), None)?;
    // The file takes the socket's mode, so there is no moment at which others can open it.
    fchmod(&socket, Mode::S_IRUSR | Mode::S_IWUSR)?;
    socket.bind(&SockAddr::unix(path)?)?;
    socket.listen(64)?;
    Ok(UnixListener::from_std(socket.into())?)
}

/// Asks the daemons of these directories. If several answer, the result is that of the one that leads for load
/// balancers, or else of the first, with a warning for each of the others.
pub async fn ask(dirs: &[PathBuf]) -> Result<DaemonStatus> {
    let paths: Vec<_> = dirs.iter().map(|dir| dir.join(FILE_NAME)).collect();
    let mut answers = Vec::new();
    for path in &paths {
        let answer =
            ask_at(path).await.with_context(|| format!("cannot ask the daemon at {}", path.display()));
        answers.extend(answer.transpose().map(|answer| (path, answer)));
    }
    let leads = |status: &DaemonStatus| status.load_balancers.as_ref().is_some_and(|it| it.leader);
    answers.sort_by_key(|(_, answer)| (answer.is_err(), !answer.as_ref().is_ok_and(leads)));
    let mut answers = answers.into_iter();
    let Some((_, best)) = answers.next() else {
        let paths = paths.iter().map(|path| path.display()).join(" or ");
        bail!("no daemon answers at {paths}; start it, or give its configuration file or --state-dir")
    };
    let mut status = best?;
    status.warnings.extend(answers.map(|(path, answer)| match answer {
        Ok(other) => format!("another daemon answers at {}: {}", path.display(), other.headline()),
        Err(error) => format!("{error:#}"),
    }));
    Ok(status)
}

/// Returns `None` if no daemon listens there.
async fn ask_at(path: &Path) -> Result<Option<DaemonStatus>> {
    match UnixStream::connect(path).await {
        Ok(stream) => read(stream).await.map(Some),
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => Ok(None),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("permission denied; run as root, or as the daemon's user")
        }
        Err(error) => Err(error.into()),
    }
}

async fn read(stream: UnixStream) -> Result<DaemonStatus> {
    let (mut stream, mut answer) = (stream.take(MAX_ANSWER_BYTES + 1), Vec::new());
    let reading = timeout(SOCKET_TIMEOUT, stream.read_to_end(&mut answer)).await;
    reading.ok().context("it does not answer; restart it if it hangs")??;
    ensure!(
        stream.limit() > 0,
        "its answer is longer than {} MiB; check that state_dir is this daemon's",
        MAX_ANSWER_BYTES >> 20
    );
    parse(&answer)
}

pub(super) fn parse(answer: &[u8]) -> Result<DaemonStatus> {
    let advice = "its answer is not of this version; restart it if it was upgraded";
    let status: DaemonStatus = serde_json::from_slice(answer).context(advice)?;
    ensure!(status.format == FORMAT, advice);
    Ok(status)
}
