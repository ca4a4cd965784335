import subprocess
import sys
from pathlib import Path


def test_these_tests_need_none_of_the_services_libraries():
    absent = ["alembic", "celery", "fastapi", "psycopg", "redis", "sqlalchemy", "uvicorn"]
    script = f"import sys, pytest; sys.modules.update(dict.fromkeys({absent})); sys.exit(pytest.main(sys.argv[1:]))"
    command = [sys.executable, "-c", script, "--collect-only", "-p", "no:schemathesis", Path(__file__).parent]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]
