"""`/openapi.json` is good enough for a code generator."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from servers import Server

from rowlock import Client


def test_a_generated_client_takes_and_releases_a_lock(
    server: Server, locks: Client, shop: str, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    tools = Path(sys.executable).parent
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    monkeypatch.setenv("no_proxy", "*")
    # The generator knows no line-by-line responses, so it is told to hand over a batch's bytes.
    overrides = {"content_type_overrides": {"application/x-ndjson": "application/octet-stream"}}
    (tmp_path / "config.json").write_text(json.dumps(overrides))
    source = ["--url", f"{server.url}/openapi.json", "--config", "config.json", "--fail-on-warning"]
    output = ["--meta", "none", "--output-path", "generated"]
    generate = [str(tools / "openapi-python-client"), "generate", *source, *output]
    subprocess.run(generate, cwd=tmp_path, check=True)

    monkeypatch.syspath_prepend(tmp_path)
    generated = importlib.import_module("generated")
    models = importlib.import_module("generated.models")
    acquire = importlib.import_module("generated.api.default.acquire")
    release = importlib.import_module("generated.api.default.release_transaction")

    with generated.Client(server.url) as client:
        rows = [models.Row(table="stock", pk="7")]
        request = models.Acquire(xid=shop, branch_id=1, resource_id=shop, rows=rows)
        assert int(acquire.sync(client=client, body=request).fence) > 0
        assert locks.check(shop, {"stock": 7}).holders[0].xid == shop

        rival = models.Acquire(xid="bob", branch_id="1", resource_id=shop, lock_key="stock:7")
        refusal = acquire.sync(client=client, body=rival)
        assert (refusal.error, refusal.holders[0].xid) == ("conflict", shop)

        assert release.sync(client=client, body=models.ReleaseTransaction(xid=shop)).released == 1
