"""The package installs, and the example and the documents' programs do what they say."""

import importlib
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from psycopg import sql
from servers import CHECKOUT, PACKAGE, Server, database_url

from rowlock import Client

PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]

TRANSFER_OUTPUT = """\
paying 30 into the shops' account 1
  the debit is committed: the payer has 70
  wallets have 70, and shops have 130
paying 30 into the shops' account 2
  the debit is committed: the payer has 40
  undone, because there is no account 2
  wallets have 70, and shops have 130
"""


def run(*command: str | Path, folder: Path, **variables: str) -> str:
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("GIT_", "PYTHONPATH"))}
    finished = subprocess.run(
        command,
        cwd=folder,
        env=inherited | variables,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return finished.stdout


def a_wheel(folder: Path) -> str:
    run(*PIP, "wheel", "--no-deps", PACKAGE, folder=folder)
    [wheel] = folder.glob("rowlock-*-py3-none-any.whl")
    return str(wheel)


def a_git_url(folder: Path) -> str:
    """A repository of the sources as they are now, committed or not."""
    repository = folder / "repository"
    shutil.copytree(PACKAGE, repository / "clients/python", symlinks=True)
    for name in ("LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, repository)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for arguments in (["init", "--quiet"], ["add", "."], ["commit", "--message", "Test"]):
        run(*git, *arguments, folder=repository, GIT_CONFIG_GLOBAL=os.devnull)
    return f"git+{repository.as_uri()}#subdirectory=clients/python"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_installed_package_runs_the_example_outside_the_checkout(
    server: Server, locks: Client, tmp_path: Path, source: str
) -> None:
    package = a_wheel(tmp_path) if source == "wheel" else a_git_url(tmp_path)
    run(sys.executable, "-m", "venv", "--without-pip", "venv", folder=tmp_path)
    python = tmp_path / "venv/bin/python"
    install = ["--python", str(python), "install", "--no-compile"]
    run(*PIP, *install, package, "psycopg[binary]", folder=tmp_path)
    assert list(tmp_path.glob("venv/lib/*/site-packages/rowlock/py.typed"))

    shutil.copy(PACKAGE / "examples/transfer.py", tmp_path)
    printed = run(python, "transfer.py", database_url(), folder=tmp_path, ROWLOCK_SERVER=server.url)
    assert printed == TRANSFER_OUTPUT
    assert locks.list_locks(owner="transfer").items == ()


def test_the_examples_books_balance_when_transfers_and_undos_race(
    locks: Client, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.syspath_prepend(PACKAGE / "examples")
    example = importlib.import_module("transfer")

    def pay(_: int) -> None:
        with (
            psycopg.connect(database_url(), autocommit=True) as first,
            psycopg.connect(database_url(), autocommit=True) as second,
        ):
            banks = []
            for bank, database in ((wallets, first), (shops, second)):
                schema = sql.Identifier(bank.resource_id)
                database.execute(sql.SQL("SET search_path = {}").format(schema))
                banks.append(example.Bank(bank.resource_id, database))
            for account in (1, 2) * 5:
                with suppress(example.NoSuchAccountError):
                    example.transfer(locks, *banks, account, 1)

    with (
        example.scratch_bank(database_url(), "wallets") as wallets,
        example.scratch_bank(database_url(), "shops") as shops,
        ThreadPoolExecutor() as threads,
    ):
        list(threads.map(pay, range(4)))
        assert (wallets.total(), shops.total()) == (80, 120)


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
def test_the_programs_in_the_documents_run(
    server: Server, locks: Client, tmp_path: Path, page: str
) -> None:
    programs = re.findall(r"```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)
    assert programs
    for program in programs:
        program = re.sub(r"http://127\.0\.0\.1:749\d", server.url, program)
        printed = run(sys.executable, "-c", program, folder=tmp_path, PYTHONPATH=f"{PACKAGE}/src")
        assert "fence" in printed
        assert locks.list_locks(resource_id="shop").items == ()
