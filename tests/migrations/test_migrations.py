import subprocess
import sys

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from torchtrend.errors import TorchtrendError
from torchtrend.store.database import database_url, open_database
from torchtrend.store.tables import Base

OPEN = """
import sys
from torchtrend.settings import Settings
from torchtrend.store.database import open_database
open_database(Settings(database_url=sys.argv[1]))
"""


def test_the_migrations_make_exactly_the_tables_that_the_code_expects(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


@pytest.mark.slow
def test_processes_that_start_at_once_all_open_a_new_database(database_settings):
    database_settings.home.mkdir()
    command = [sys.executable, "-c", OPEN, database_url(database_settings).render_as_string(False)]
    processes = [subprocess.Popen(command) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_a_database_of_a_newer_release_is_refused(database, database_settings):
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(TorchtrendError, match="newer torchtrend"):
        open_database(database_settings)
