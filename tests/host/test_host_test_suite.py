"""Installing the apps breaks none of a host project's tests."""

import os
import subprocess
import sys
from uuid import uuid4

import pytest

from tests.host import project

RUNNERS = {
    "django": ["django", "test", "--noinput"],
    "django in parallel": ["django", "test", "--noinput", "--parallel", "2"],
    "pytest": ["pytest", "shop/tests.py"],
    "pytest without migrations": ["pytest", "--no-migrations", "shop/tests.py"],
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_a_hosts_suite_passes(tmp_path, runner):
    (tmp_path / "shop").mkdir()
    (tmp_path / "settings.py").write_text(f"NAME = 'host_{uuid4().hex}'{project.SETTINGS}")
    for name, text in {"__init__": "", "models": project.MODELS, "tests": project.TESTS}.items():
        (tmp_path / "shop" / f"{name}.py").write_text(text)
    environment = {
        **{name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
        "DJANGO_SETTINGS_MODULE": "settings",
        "HOST_DATABASE_URL": os.environ["MUNIMENT_DATABASE_URL"],
    }

    for command in (["django", "makemigrations", "shop"], RUNNERS[runner]):
        result = subprocess.run(
            [sys.executable, "-m", *command],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert result.returncode == 0, result.stdout + result.stderr

    output = result.stdout + result.stderr
    assert "Ran 15 tests" in output or "15 passed" in output
    assert "Error when trying to teardown" not in output
    assert not (tmp_path / "real-archive").exists()
