"""A wheel and an install from a git URL work outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import httpx2
import pytest

from tests.provider import KEY, Provider

CHECKOUT = Path(__file__).parents[2]
UV = os.environ.get("UV") or shutil.which("uv")

README_EXAMPLE = (CHECKOUT / "README.md").read_text().partition("```python")[2].partition("```")[0]

RECORD_CALL = """
import muniment

muniment.setup()
request = {"model": "m", "messages": [{"role": "user", "content": "Where is my refund?"}]}
with muniment.record(request, thread="ticket-1", subject="customer-1") as call:
    call.settle({"choices": [{"message": {"role": "assistant", "content": "On its way."}}]})
assert "site-packages" in muniment.__file__
print(call.id)
"""

pytestmark = pytest.mark.skipif(not UV, reason="uv is not on the PATH")


def run_uv(*arguments):
    result = subprocess.run([UV, *arguments], cwd=CHECKOUT, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def build_wheel(output_directory):
    run_uv("build", "--wheel", "--out-dir", output_directory)
    return next(output_directory.glob("*.whl")).as_uri()


def check_recording_and_serving(installation):
    server = installation.start(installation.program.with_name("muniment"), "serve", "--port=0")
    url = server.stdout.readline().rpartition(" ")[2].strip()
    assert url, server.stderr.read()
    call_id = installation.run_script(RECORD_CALL)
    shown = json.loads(installation.run_command("show", call_id, "--json").stdout)
    assert shown["basis"] == "archived"
    assert shown["request"]["messages"][0]["content"] == "Where is my refund?"

    with httpx2.Client(base_url=url, trust_env=False, timeout=60) as browser:
        for path in ("admin/login/", "api/v1/docs", "static/muniment/components.css"):
            assert browser.get(path).status_code == 200, path
    server.terminate()
    server.communicate()


def check_readme_example(installation, home_name):
    with Provider() as provider:
        result = installation.run_python(
            "-c",
            README_EXAMPLE,
            MUNIMENT_HOME=str(installation.home.with_name(home_name)),
            OPENAI_API_KEY=KEY,
            OPENAI_BASE_URL=f"{provider.url}/v1",
        )
    assert (result.returncode, result.stderr) == (0, "")
    assert "82.40" in result.stdout


def test_a_wheel_and_then_a_git_url_record_prove_and_serve(install, tmp_path):
    venv, locked = tmp_path / "venv", tmp_path / "constraints.txt"
    run_uv("venv", "--python", sys.executable, venv)
    run_uv("export", "--frozen", "--all-extras", "--no-hashes", "--no-emit-project", "-o", locked)
    installation = install()
    installation.program, installation.directory = venv / "bin" / "python", tmp_path

    sources = [build_wheel(tmp_path)]
    if (CHECKOUT / ".git").exists():
        sources.append(f"git+{CHECKOUT.as_uri()}")
    for index, source in enumerate(sources):
        run_uv("pip", "install", "-p", venv, "-c", locked, f"muniment[embedded,openai] @ {source}")
        installation.env["MUNIMENT_POSTGRES_BIN"] = str(
            max(venv.glob("lib/*/*/*pgserver/pginstall*/bin"))
        )
        check_recording_and_serving(installation)
        check_readme_example(installation, f"home-{index}")
        run_uv("pip", "uninstall", "-p", venv, "muniment")
    installation.close()
    shutil.rmtree(venv)


def test_the_wheel_holds_every_file_of_the_packages(tmp_path):
    build_wheel(tmp_path)
    wheel_files = set(ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    for package in ("archive", "lineage", "muniment"):
        for path in (CHECKOUT / package).rglob("[!.]*.*", recurse_symlinks=True):
            assert "__pycache__" in path.parts or str(path.relative_to(CHECKOUT)) in wheel_files
